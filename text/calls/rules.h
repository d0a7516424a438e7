/* What a turn lets the model write. Every call that it allows is one that the parser reads, and every opening
 * that the parser knows leads into its rules for a call. */
#pragma once

#include "text/calls/settled.h"

/* Sets the turn's grammar. `constraint` is as in TurnWishes. A schema that cannot be enforced is dropped,
 * unless its tool is strict. */
bool rules_write(Turn *turn, Span constraint, Error *err);
