/* What each id stands for in text, worked out once for the whole vocabulary. */
#pragma once

#include "text/tokenizer/added.h"

/* Starts as {0}. */
typedef struct {
    ByteBuffer text;
    TextPlace *places; /* [size] */
    bool *special;     /* [size] */
    int32_t size;
    bool drops_first_space;
} Decoder;

/* From tokenizer.json's "decoder", which may be NULL. Call decoder_free after a failure too. */
bool decoder_load(Decoder *decoder, const json_t *json, const Vocabulary *vocabulary,
                  const AddedTokens *added, Error *err);

void decoder_free(Decoder *decoder);

uint64_t decoder_digest(uint64_t digest, const Decoder *decoder);
