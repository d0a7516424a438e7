/* A request's stop strings and stop tokens. They never change, so the answers to one query share them. */
#pragma once

#include "proto/wire.h"

typedef struct {
    Bytes *strings;
    size_t string_count;
    int32_t *ids;
    size_t id_count;
    size_t bytes; /* all that it holds */
    int references;
} Stops;

/* Copies those of `submit`, which is within the protocol's limits. NULL if memory has run out. */
Stops *stops_create(const Wire__Submit *submit);
Stops *stops_retain(Stops *stops);

/* Accepts NULL. */
void stops_release(Stops *stops);

bool stops_have_id(const Stops *stops, int32_t id);
