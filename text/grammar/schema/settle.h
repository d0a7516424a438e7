/* Works out what a set of objects leaves open, just before it is written. */
#pragma once

#include "text/grammar/schema/objects.h"

/* Shapes with no exclusions, whose witnesses are to be found outside their properties. They may point at
 * `shape`. Together they have its objects, but for one thing: where an optional tag tells it from an excluded
 * shape, the tag is required. That is what a tagged union means, and it keeps the alternatives few. */
Shapes objects_settle(Schemas *schemas, const ObjectShape *shape);
