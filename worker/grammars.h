/* Rank 0's grammars, which it hands to the scheduler as constraints. An agent sends the same tools with every
 * turn, and a batch the same schema with every line, so a compiled grammar is shared, and kept for a while
 * after its last request. */
#pragma once

#include "engine/constraint.h"
#include "model/model.h"
#include "text/buffer.h"
#include "text/tokenizer/tokenizer.h"

typedef struct Grammars Grammars;

/* Keeps nothing of the tokenizer or the model, whose end tokens must be settled. */
Grammars *grammars_create(const Tokenizer *tokenizer, const Model *model, Error *err);

/* Its constraints must be gone. Accepts NULL. */
void grammars_free(Grammars *grammars);

/* `description` is as in text/grammar/grammar.h. */
Constraint *grammars_constrain(Grammars *grammars, Span description, Error *err);
