/* The sampling that a model's generation_config.json asks for, which `--sampling-defaults model` gives to the
 * options that a request leaves out. */
#pragma once

#include "proto/wire.h"

typedef enum {
    DEFAULT_DO_SAMPLE,
    DEFAULT_TEMPERATURE,
    DEFAULT_TOP_K,
    DEFAULT_TOP_P,
    DEFAULT_MIN_P,
    DEFAULT_TYPICAL_P,
    DEFAULT_REPETITION_PENALTY,
    DEFAULT_MAX_NEW_TOKENS,
    DEFAULT_COUNT,
} DefaultId;

typedef struct {
    double values[DEFAULT_COUNT]; /* NAN where the file has none */
    char unbuilt[256];            /* the names of what else it asks for, with commas between */
} Defaults;

/* From the files of a replica, which need not have one. */
bool defaults_read(const Wire__Join *join, Defaults *out, Error *err);

/* "temperature 0.6, top_k 20", or empty where there are none. */
typedef struct {
    char text[256];
} DefaultsText;
DefaultsText defaults_text(const Defaults *defaults);

/* Fails with both sets of values where they differ. */
bool defaults_check_same(const Defaults *served, const Defaults *offered, Error *err);

/* `left_out` is a Submit's. A default length is cut to `room`, the tokens that the context has left. */
void defaults_apply(const Defaults *defaults, uint32_t left_out, int room, Wire__Options *options);
