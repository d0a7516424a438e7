/* Follows `$ref` inside one document. Nothing is ever fetched. */
#pragma once

#include "text/grammar/schema/node.h"

/* What the string `reference`, which is the `$ref` of `schema`, points at. NULL if the document has no such
 * thing, which is not yet a failure. */
const json_t *reference_target(Schemas *schemas, const json_t *schema, const json_t *reference);
