/* What the translations of several architectures share. */
#pragma once

#include "checkpoint/layouts/gguf/translation.h"

/* For a function whose Translation is called `t`. */
#define SET(name, value) translation_set(t, t->config, name, value)
#define COPY(key, name) translation_copy(t, key, t->config, name)
#define COPY_FLAG(key, name) translation_copy_flag(t, key, t->config, name)
#define NEED(key, name) (translation_need(t, key), COPY(key, name))

/* Also refuses values whose size is not that of the keys. */
double gguf_head_size(Translation *t);

void gguf_add_rotary_attention(Translation *t);

/* `width` is the family's name for that of an expert. */
void gguf_add_experts(Translation *t, const char *width);

/* The groups of experts, the shared ones, and what becomes of the chosen ones' weights. */
void gguf_add_routing(Translation *t);
