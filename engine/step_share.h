/* What a rank needs of a step to sample from its own share of the vocabulary. */
#pragma once

#include "engine/step.h"

/* Copies a step, but leaves out of its histories, masks and biases whatever concerns only other `tokens`. The
 * copy is never larger. */
void step_share(Step *whole, int vocabulary, Range tokens, Step *out);
