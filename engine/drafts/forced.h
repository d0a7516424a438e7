/* Guesses the text that a request's grammar forces, such as the next key of an object. The text is certain,
 * but not the tokens into which the model will cut it, which is why it is offered and not inserted. */
#pragma once

#include "engine/drafts/drafter.h"

/* It must be the first drafter, because it asks the constraint where that stands. */
Drafter *forced_drafter_create(Error *err);
