/* A GGUF file's RoPE, which its keys and up to two small tensors describe. */
#pragma once

#include "checkpoint/layouts/gguf/translation.h"

/* Each has a number for each pair of channels, which divides the pair's frequency. */
#define GGUF_ROPE_FACTORS "rope_freqs.weight"
#define GGUF_ROPE_SHORT_FACTORS "rope_factors_short.weight"
#define GGUF_ROPE_LONG_FACTORS "rope_factors_long.weight"

/* Gives what a config has as "rope_parameters", for heads of this size. The caller owns it. */
json_t *gguf_rope_parameters(Translation *t, double head_size);

/* The same where the factors only stop the last pairs from turning, as Gemma 4's do. */
json_t *gguf_rope_proportional(Translation *t, double head_size);
