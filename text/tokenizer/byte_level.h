/* GPT-2's alphabet, which spells each byte as one visible character. */
#pragma once

#include "text/buffer.h"

/* Every character of the alphabet is below this. */
#define BYTE_LEVEL_LIMIT 0x144

/* Appends the spelling of `bytes`. */
bool byte_level_spell(Span bytes, ByteBuffer *out, Error *err);

/* Appends the bytes that UTF-8 `spelling` stands for, or itself if it has a character outside the alphabet.
 */
bool byte_level_read(Span spelling, ByteBuffer *out, Error *err);
