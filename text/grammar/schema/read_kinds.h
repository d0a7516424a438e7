/* Reads the keywords that speak of one kind of value each. */
#pragma once

#include "text/grammar/schema/keywords.h"

/* What `type` allows, within the limits for each kind. The keywords of other kinds are not looked at. */
Shapes read_kinds(const Keywords *keywords);

/* Just the `count` values at `values`. */
Shapes read_values(Schemas *schemas, const json_t *const *values, size_t count);

/* The objects that have the members named in the list `names`, which stands in `keyword`. */
Shapes read_required(const Keywords *keywords, SchemaKeyword keyword, const json_t *names);
