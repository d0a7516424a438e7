/* The translations of the architectures that mix recurrent layers with attention. */
#pragma once

#include "checkpoint/layouts/gguf/translation.h"

void gguf_translate_qwen3_5(Translation *t);

/* Qwen3-Next has the same keys. */
void gguf_translate_qwen3_5_moe(Translation *t);

/* With experts or without. */
void gguf_translate_nemotron(Translation *t);
