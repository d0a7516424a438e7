/* Builds a 64-bit digest from values in turn. It is the same on every host, and guards against mistakes, not
 * against forgery. */
#pragma once

#include "text/buffer.h"

/* Each returns `digest`, which starts as 0, with one more value in it. */
uint64_t digest_bytes(uint64_t digest, Span bytes);
uint64_t digest_number(uint64_t digest, uint64_t number);
