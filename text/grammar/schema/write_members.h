/* The members of a set of objects: its properties in their order, and then any others. */
#pragma once

#include "text/grammar/schema/objects.h"
#include "text/grammar/spelling.h"

typedef struct MemberStyle MemberStyle;
struct MemberStyle {
    Schemas *schemas;
    Term separator;
    Spelling spelling; /* of keys */
    Term other_keys;   /* all that a key may be which no schema names */
    /* `name` is NULL unless `key` is one property's. */
    Term (*member)(const MemberStyle *, Term key, const Span *name, Schema *value);
    void *context;
};

/* Lists of one member or more. `*may_be_empty` says whether the shape has the object with none. */
Term write_members(const MemberStyle *style, const ObjectShape *shape, bool *may_be_empty);
