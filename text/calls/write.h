/* Writes calls as a model would, for the prompts of templates that do not. */
#pragma once

#include "text/calls/syntax.h"

/* Appends `calls`, a list in OpenAI's form that is not empty, with its marks spelled out. */
bool write_calls(const Syntax *syntax, const json_t *calls, ByteBuffer *out, Error *err);
