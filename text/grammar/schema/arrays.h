/* Sets of arrays. */
#pragma once

#include "text/grammar/schema/node.h"

/* From `least` to `most` of the items at `from` and after are accepted by `schema`. */
typedef struct {
    Schema *schema;
    uint32_t from, least, most;
} ItemTally;

typedef struct JsonArrayShape {
    Schema *const *prefix, *rest;
    size_t prefix_count;
    uint32_t least, most;
    const ItemTally *tallies;
    size_t tally_count;
    /* Where not NULL, the schema whose `uniqueItems` must hold, and the one whose must not. */
    const json_t *unique, *not_unique;
} JsonArrayShape;

static inline JsonArrayShape any_array(const Schemas *schemas) {
    return (JsonArrayShape){.rest = schemas->anything, .most = TERM_NO_LIMIT};
}

static inline Schema *array_item(const JsonArrayShape *shape, size_t index) {
    return index < shape->prefix_count ? shape->prefix[index] : shape->rest;
}

/* NULL where they plainly share no array. */
const JsonArrayShape *arrays_meet(Schemas *schemas, const JsonArrayShape *one, const JsonArrayShape *other);

/* Adds shapes that together have the arrays outside `shape`. */
void arrays_outside(Schemas *schemas, const JsonArrayShape *shape, Shapes *out);
