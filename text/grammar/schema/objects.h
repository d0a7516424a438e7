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

/* The keyword that asked for something, for when it turns out that it cannot be enforced. */
typedef struct {
    const json_t *place;
    const char *keyword;
} SchemaOrigin;

typedef struct {
    const struct ObjectShape *shape;
    SchemaOrigin origin;
} ObjectExclusion;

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
    /* It has no object of these. Each could multiply the alternatives, so they are worked out last. */
    const ObjectExclusion *exclusions;
    size_t exclusion_count;
    uint32_t least, most;
    SchemaOrigin least_at;
} ObjectShape;

#define ANY_OBJECT ((ObjectShape){.most = TERM_NO_LIMIT})

/* Keeps `shape`, whose properties have different names, and indexes them. NULL after a failure. */
const ObjectShape *objects_keep(Schemas *schemas, ObjectShape shape);

/* The objects in which one member is so. */
const ObjectShape *objects_with(Schemas *schemas, Span name, Schema *value, bool is_required);

const SchemaProperty *object_property(const ObjectShape *shape, Span name);

/* `keys` is a schema for a key. Where a format leaves that open, it is refused. */
bool schema_accepts_key(Schemas *schemas, Schema *keys, Span name);

/* A schema for the keys that are not among the properties. */
Schema *object_other_keys(Schemas *schemas, const ObjectShape *shape);

/* NULL where they plainly share no object. */
const ObjectShape *objects_meet(Schemas *schemas, const ObjectShape *one, const ObjectShape *other);

/* Adds shapes that together have the objects outside `shape`. */
void objects_outside(Schemas *schemas, const ObjectShape *shape, Shapes *out);
