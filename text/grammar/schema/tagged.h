/* Writes an object's members between tags, with strings raw. */
#pragma once

#include "text/grammar/schema/node.h"
#include "text/grammar/schema/tags.h"

Term write_tagged(Schemas *schemas, Schema *schema, const Tagging *tagging);
