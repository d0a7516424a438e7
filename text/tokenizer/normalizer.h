/* Rewrites text before it is split into words. */
#pragma once

#include "text/tokenizer/pattern.h"
#include "text/unicode.h"

#define NORMALIZER_MAX_INSERT_BYTES 16

typedef struct {
    enum { NORMALIZE_FORM, NORMALIZE_PREPEND, NORMALIZE_REPLACE } kind;
    NormalForm form;
    Pattern *pattern;                         /* what to replace */
    char insert[NORMALIZER_MAX_INSERT_BYTES]; /* what to prepend, or to replace it with */
    size_t insert_size;
} NormalizerStep;

/* Starts as {0}. */
typedef struct {
    NormalizerStep steps[MAX_STEPS];
    size_t count;
} Normalizer;

/* `json` may be NULL. Call normalizer_free after a failure too. */
bool normalizer_load(Normalizer *normalizer, const json_t *json, Error *err);

void normalizer_free(Normalizer *normalizer);

uint64_t normalizer_digest(uint64_t digest, const Normalizer *normalizer);

/* True if every Prepend and Replace step puts in one space, plain or spelled as `space`. */
bool normalizer_inserts_only(const Normalizer *normalizer, Span space);

/* `out` lies in `text`, which is valid UTF-8, or in one of the two `scratch` buffers. */
bool normalizer_apply(const Normalizer *normalizer, Scanner *scanner, Span text, ByteBuffer scratch[2],
                      Span *out, Error *err);
