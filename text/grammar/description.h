/* Reads the descriptions that grammar.h defines. */
#pragma once

#include "text/grammar/term.h"

bool description_read(Terms *terms, Span description, Term *out, Error *err);
