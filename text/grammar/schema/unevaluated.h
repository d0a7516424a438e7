/* `unevaluatedProperties` and `unevaluatedItems`, where what is evaluated does not depend on the value. */
#pragma once

#include "text/grammar/schema/keywords.h"

/* Those of `shapes` that the two keywords allow. */
Shapes unevaluated_apply(const Keywords *keywords, Shapes shapes);
