/* tokenizer.json's patterns are written for Oniguruma, in Ruby's syntax, and we run them on PCRE2. */
#pragma once

#include "text/buffer.h"

/* Appends the PCRE2 pattern that means what UTF-8 `pattern` does. Refuses by name a construct that the two
 * read differently and that has no translation here. */
bool oniguruma_translate(Span pattern, ByteBuffer *out, Error *err);
