/* Turns a schema into its shapes, by working out the keywords that combine other schemas. */
#pragma once

#include "text/grammar/schema/node.h"

/* For schemas_open. Everyone else asks schema_shapes, which remembers. */
Shapes schema_expand(Schemas *schemas, Schema *schema);
