/* A request's JSON, and reading its members by a table. */
#pragma once

#include "coordinator/http/ignored.h"
#include "coordinator/http/problem.h"
#include "json/json.h"

typedef struct {
    json_t *root; /* an object */
    Span text;
    Ignored *ignored; /* where unknown members are listed; NULL, as it starts, refuses them */
} Body;

/* `text` must outlive the result. On success the caller frees `out->root`. */
bool body_parse(Span text, Body *out, Problem *problem);

/* Each kind names the type that it fills. */
typedef enum {
    FIELD_BOOL,
    FIELD_INT,     /* from `min` to `max` */
    FIELD_FLOAT,   /* the same */
    FIELD_SEED,    /* OptionalUint64. With a negative `min`, a negative seed stands for its 64 bits */
    FIELD_JSON,    /* json_t *, borrowed from the body */
    FIELD_STRING,  /* the same, and it must be a string */
    FIELD_LIST,    /* the same, a list */
    FIELD_MEMBERS, /* the same, an object */
    FIELD_OBJECT,  /* none: another call reads its members */
    FIELD_IGNORED, /* none: it does not bear on the answer */
    FIELD_UNBUILT, /* none: it is refused, unless it has the value `neutral` */
} FieldKind;

/* A table ends with a row that has no name. */
typedef struct Field {
    const char *name;
    FieldKind kind;
    bool is_required;
    size_t offset;
    double min, max;
    const char *neutral;      /* JSON, or NULL */
    const struct Field *more; /* in the last row: a table that continues this one */
} Field;

/* Stores the members of an object in the struct `values`. The object is the body's member `name`, which may
 * be absent, or for NULL the body itself. A member that is null counts as absent. */
bool body_read_fields(const Body *body, const char *name, const Field *table, void *values, Problem *problem);

/* The same for any value in the body, which must be an object. Its table has no seed. */
bool body_read_object(const Body *body, json_t *object, const Field *table, void *values, Problem *problem);
