/* The translations of the architectures whose attention has latents. */
#pragma once

#include "checkpoint/layouts/gguf/translation.h"

void gguf_translate_deepseek_v3(Translation *t);
void gguf_translate_deepseek_v32(Translation *t);
void gguf_translate_deepseek_v4(Translation *t);
void gguf_translate_glm_dsa(Translation *t);
