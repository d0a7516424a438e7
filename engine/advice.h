/* Words for a replica that does not fit, or whose values overflow. */
#pragma once

#include "engine/budget.h"

/* Always fails. Says which ranks lack room, what they need, what is free and who holds the rest, and then the
 * nearest settings that budget_fit accepts. */
bool advice_refuse(const Budget *budget, const Fit *fit, Error *err);

/* Names only settings that would widen something which this replica holds in fp16. On the CPU,
 * `gpu_activations` is DTYPE_AUTO. */
const char *advice_on_overflow(Dtype dtype, Dtype gpu_activations);
