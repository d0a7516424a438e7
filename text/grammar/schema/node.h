/* The normal form of a schema, and the state of one compilation.
 *
 * A schema expands to a list of shapes, and accepts a value if any of them does. A shape is a set of values
 * of one kind, with no `$ref`, `allOf`, `oneOf` or `not` left at its own level. The schemas of its items and
 * members expand only when they are asked for, which is what lets a schema be recursive.
 *
 * Shapes are exact, since any may be negated later. Only the last step, which writes terms, leaves out valid
 * texts. Everything here lives in the arena, and does not change once it is made.
 *
 * Failure is sticky: after it the functions of this folder return harmless values, so ask `schemas_ok` before
 * believing that something is empty. */
#pragma once

#include "text/arena.h"
#include "text/grammar/term.h"
#include "json/json.h"

#define SCHEMA_MAX_DEPTH 128 /* of `$ref`, `allOf` and their like inside each other, around one value */
#define SCHEMA_MAX_BYTES (96 * MIB)

typedef enum {
    SHAPE_NULL,
    SHAPE_FALSE,
    SHAPE_TRUE,
    SHAPE_NUMBER,
    SHAPE_STRING,
    SHAPE_ARRAY,
    SHAPE_OBJECT,
    SHAPE_KINDS,
} ShapeKind;

typedef struct {
    ShapeKind kind;
    union { /* NULL stands for all values of the kind */
        const void *limits;
        const struct NumberShape *number;
        const struct StringShape *string;
        const struct JsonArrayShape *array;
        const struct ObjectShape *object;
    };
} Shape;

/* Starts as {0}. */
typedef struct {
    Shape *items;
    size_t count, capacity;
} Shapes;

typedef enum {
    SCHEMA_SOURCE, /* as it is written in `json` */
    SCHEMA_VALUE,  /* only the value `json` */
    SCHEMA_ALL,    /* what all of `parts` accept */
    SCHEMA_NOT,    /* what `negation` does not accept */
    SCHEMA_GIVEN,  /* made with its shapes */
} SchemaKind;

typedef enum { SCHEMA_WAITING, SCHEMA_UNDER_WAY, SCHEMA_DONE } SchemaProgress;

typedef struct Schema {
    SchemaKind kind;
    const json_t *json; /* for the other kinds, the place at which to report a fault */
    struct Schema **parts, *negation;
    size_t part_count;

    SchemaProgress expansion;
    Shapes shapes;
    bool resists_probes; /* expanding it failed once when nothing depended on that */
    bool was_examined, is_empty;

    SchemaProgress writing;
    Term term;
} Schema;

typedef struct Schemas Schemas;
struct Schemas {
    Terms *terms;
    const json_t *root;
    Shapes (*expand)(Schemas *, Schema *);
    Schema *anything, *nothing;
    struct References *references;

    Arena arena;
    size_t bytes;
    struct MemoSlot *memo;
    size_t memo_count, memo_capacity;

    int depth, probe_depth;
    const json_t *place; /* the schema being read, and its keyword, for faults that are found further down */
    const char *keyword;
    bool failed, is_exhausted;
    Error *err;
};

/* Even on failure, `schemas` is to be closed. */
bool schemas_open(Schemas *schemas, Terms *terms, const json_t *root, Shapes (*expand)(Schemas *, Schema *),
                  Error *err);
void schemas_close(Schemas *schemas);

/* Counts work, and is false once anything has failed. */
bool schemas_spend(Schemas *schemas, size_t units);
#define schemas_ok(schemas) schemas_spend(schemas, 0)

/* Fails with `"keyword" at <the JSON pointer of place> <the rest>`. Only the first failure is kept. */
void schemas_refuse(Schemas *schemas, const json_t *place, const char *keyword, const char *format, ...)
    PRINTF_LIKE(4);

void schemas_lack_memory(Schemas *schemas);

/* Zeroed memory, or NULL after a failure. */
void *schemas_take(Schemas *schemas, size_t count, size_t size);

/* A new array with the items of both, or NULL after a failure. */
void *schemas_join(Schemas *schemas, const void *one, size_t one_count, const void *other, size_t other_count,
                   size_t size);
#define schemas_copy(schemas, item) schemas_join(schemas, item, 1, NULL, 0, sizeof *(item))

typedef enum { MEMO_SOURCE, MEMO_VALUE, MEMO_ALL, MEMO_PATTERN, MEMO_FORMAT, MEMO_URI, MEMO_BASE } MemoTopic;

/* Where to keep something under a key, which is copied. It holds NULL at first, and never moves. The result
 * is NULL after a failure. */
void **schemas_memo(Schemas *schemas, MemoTopic topic, const void *key, size_t key_size);

/* `kind` is SCHEMA_SOURCE or SCHEMA_VALUE. */
Schema *schema_at(Schemas *schemas, SchemaKind kind, const json_t *json);
Schema *schema_of_shape(Schemas *schemas, Shape shape);
Schema *schema_both(Schemas *schemas, Schema *one, Schema *other);
Schema *schema_not(Schemas *schemas, Schema *schema);

Shapes schema_shapes(Schemas *schemas, Schema *schema);

/* The same for one who can do without them. Where they cannot be had, as inside the expansion of `schema`
 * itself, this is false and nothing has failed. */
bool schema_probe(Schemas *schemas, Schema *schema, Shapes *out);

void shapes_add(Schemas *schemas, Shapes *shapes, Shape shape);
