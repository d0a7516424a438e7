/* Sets of objects. */
#pragma once

#include "text/grammar/schema/node.h"

typedef struct {
    Span name;
    Schema *value; /* all that the shape asks of it */
    bool is_required;
    bool is_declared; /* `properties` gave it its place in the order */
} SchemaProperty;

/* `keys` is a schema for the key, as a string. */
typedef struct {
    Schema *keys, *value;
} MemberRule;

typedef struct {
    Span name;
    const SchemaProperty *property;
} PropertyIndex;

typedef struct ObjectShape {
    const SchemaProperty *properties; /* in the order in which they are written */
    const PropertyIndex *by_name;
    size_t property_count;
    /* A member that is not among the properties has the `value` of each rule whose `keys` accept its key. */
    const MemberRule *rules;
    size_t rule_count;
    /* For each of these, some member has such a key and such a value. Negating a rule makes one. */
    const MemberRule *witnesses;
    size_t witness_count;
    uint32_t least, most;
    struct {
        const json_t *place;
        const char *keyword;
    } least_at; /* what asked for `least` */
} ObjectShape;

#define ANY_OBJECT ((ObjectShape){.most = TERM_NO_LIMIT})

/* Keeps `shape`, whose properties have different names, and indexes them. NULL after a failure. */
const ObjectShape *objects_keep(Schemas *schemas, ObjectShape shape);

/* The objects in which one member is so. */
const ObjectShape *objects_with(Schemas *schemas, Span name, Schema *value, bool is_required);

const SchemaProperty *object_property(const ObjectShape *shape, Span name);

/* What the shape asks of the member `name`. */
Schema *object_value(Schemas *schemas, const ObjectShape *shape, Span name);

/* A schema for the keys that are not among the properties. */
Schema *object_other_keys(Schemas *schemas, const ObjectShape *shape);

/* NULL where they plainly share no object. */
const ObjectShape *objects_meet(Schemas *schemas, const ObjectShape *one, const ObjectShape *other);

/* Adds shapes that together have the objects outside `shape`. They name the properties of `within`, with
 * which they are going to be intersected, wherever those can be what breaks a rule. */
void objects_outside(Schemas *schemas, const ObjectShape *shape, const ObjectShape *within, Shapes *out);
