/* Walks a parsed template. */
#pragma once

#include "text/template/syntax.h"

/* `globals` is a map. Appends to `out`. */
bool render_template(Run *run, const Node *body, Value globals, ByteBuffer *out);
