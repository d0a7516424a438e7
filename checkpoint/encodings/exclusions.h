/* The modules that a quantization's config says were left in floats. */
#pragma once

#include "json/reader.h"

typedef struct Exclusions Exclusions;

/* Borrows from `settings`. NULL if memory runs out. An entry that makes no sense names nothing. */
Exclusions *exclusions_read(const json_t *settings);
void exclusions_free(Exclusions *exclusions);

bool exclusions_have(const Exclusions *exclusions, const char *module);
