/* Parses a template's text and tags. */
#pragma once

#include "text/template/syntax.h"

/* `*out` starts as NULL, and becomes a list of statements that lives in `arena`. */
bool parse_template(Span source, Arena *arena, Node **out, Error *err);
