/* Tells a GGUF file from others, which both the settings and the readers of a model need. */
#pragma once

#include "common/base.h"

#define GGUF_MAGIC "GGUF"

/* By its name, or else by its first bytes, since some tools keep their files under names without the suffix.
 */
bool file_is_gguf(const char *path);
