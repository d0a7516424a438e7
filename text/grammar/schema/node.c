#include "text/grammar/schema/node.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#define POINTER_SHOWN_BYTES 400
#define MAX_PROBE_DEPTH 12

typedef struct {
    void *value;
    MemoTopic topic;
    size_t key_size;
    char key[];
} MemoEntry;

typedef struct MemoSlot {
    uint64_t hash;
    MemoEntry *entry;
} MemoSlot;

/* Puts the path from `json` to `target` before `*start`, as far as it fits after `limit`. Jansson bounds the
 * depth. */
static bool find_path(const json_t *json, const json_t *target, const char *limit, char **start) {
    if (json == target)
        return true;
    char index[24];
    const char *step = NULL;
    for (size_t i = 0; !step && i < json_array_size(json); i++)
        if (find_path(json_array_get(json, i), target, limit, start)) {
            snprintf(index, sizeof index, "%zu", i);
            step = index;
        }
    for (void *at = json_object_iter((json_t *)json); !step && at;
         at = json_object_iter_next((json_t *)json, at))
        if (find_path(json_object_iter_value(at), target, limit, start))
            step = json_object_iter_key(at);
    if (!step)
        return false;
    for (size_t i = strlen(step); i-- > 0 && *start - limit >= 2;) {
        bool is_escaped = step[i] == '~' || step[i] == '/';
        if (is_escaped)
            *--*start = step[i] == '~' ? '0' : '1';
        *--*start = (char)(is_escaped ? '~' : (unsigned char)step[i] < ' ' ? '?' : step[i]);
    }
    if (*start > limit)
        *--*start = '/';
    return true;
}

void schemas_refuse(Schemas *schemas, const json_t *place, const char *keyword, const char *format, ...) {
    if (schemas->failed)
        return;
    schemas->failed = true;
    /* A probe drops its failure, so it need not search the document for the place. */
    if (schemas->probe_depth > 0 && !schemas->is_exhausted)
        return;
    char reason[512], pointer[POINTER_SHOWN_BYTES], *start = pointer + sizeof pointer - 1;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    *start = '\0';
    find_path(schemas->root, place, pointer, &start);
    bool is_cut = start - pointer < 2;
    while (is_cut && (*start & 0xC0) == 0x80)
        start++;
    if (keyword)
        error_set(schemas->err, ERROR_INPUT, "\"%s\" at #%s%s %s", keyword, is_cut ? "..." : "", start,
                  reason);
    else
        error_set(schemas->err, ERROR_INPUT, "the schema at #%s%s %s", is_cut ? "..." : "", start, reason);
}

bool schemas_spend(Schemas *schemas, size_t units) {
    if (!schemas->failed && !terms_spend(schemas->terms, units)) {
        Error cause = {0};
        terms_ok(schemas->terms, &cause);
        schemas->is_exhausted = true;
        schemas_refuse(schemas, schemas->place, schemas->keyword, "cannot be compiled: %s", cause.message);
        schemas->err->kind = cause.kind;
    }
    return !schemas->failed;
}

void schemas_lack_memory(Schemas *schemas) {
    schemas->failed = schemas->is_exhausted = true;
    error_no_memory(schemas->err);
}

void *schemas_take(Schemas *schemas, size_t count, size_t size) {
    if (!schemas_spend(schemas, 1 + count * size / 128))
        return NULL;
    schemas->bytes += count * size;
    if (schemas->bytes > SCHEMA_MAX_BYTES) {
        schemas->is_exhausted = true;
        schemas_refuse(schemas, schemas->place, schemas->keyword, "is too complex to compile; simplify it");
        return NULL;
    }
    void *memory = arena_take(&schemas->arena, count * size, schemas->err);
    if (!memory)
        schemas_lack_memory(schemas);
    return memory;
}

void *schemas_join(Schemas *schemas, const void *one, size_t one_count, const void *other, size_t other_count,
                   size_t size) {
    char *joined = schemas_take(schemas, one_count + other_count, size);
    if (joined && one_count > 0)
        memcpy(joined, one, one_count * size);
    if (joined && other_count > 0)
        memcpy(joined + one_count * size, other, other_count * size);
    return joined;
}

static bool grow_memo(Schemas *schemas) {
    size_t capacity = MAX(64, 4 * schemas->memo_capacity);
    MemoSlot *slots = schemas_take(schemas, capacity, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i < schemas->memo_capacity; i++) {
        if (!schemas->memo[i].entry)
            continue;
        size_t at = schemas->memo[i].hash & (capacity - 1);
        while (slots[at].entry)
            at = (at + 1) & (capacity - 1);
        slots[at] = schemas->memo[i];
    }
    schemas->memo = slots;
    schemas->memo_capacity = capacity;
    return true;
}

void **schemas_memo(Schemas *schemas, MemoTopic topic, const void *key, size_t key_size) {
    if (!schemas_spend(schemas, 1 + key_size / 128) ||
        (2 * schemas->memo_count >= schemas->memo_capacity && !grow_memo(schemas)))
        return NULL;
    /* An address as the seed keeps a client from choosing keys that collide. No result depends on it. */
    uint64_t hash = XXH3_64bits_withSeed(key, key_size, (uintptr_t)schemas->terms + topic);
    size_t mask = schemas->memo_capacity - 1, at = hash & mask;
    for (MemoEntry *entry; (entry = schemas->memo[at].entry); at = (at + 1) & mask)
        if (schemas->memo[at].hash == hash && entry->topic == topic && entry->key_size == key_size &&
            memcmp(entry->key, key, key_size) == 0)
            return &entry->value;
    MemoEntry *entry = schemas_take(schemas, 1, sizeof *entry + key_size);
    if (!entry)
        return NULL;
    entry->topic = topic;
    entry->key_size = key_size;
    memcpy(entry->key, key, key_size);
    schemas->memo[at] = (MemoSlot){hash, entry};
    schemas->memo_count++;
    return &entry->value;
}

void shapes_add(Schemas *schemas, Shapes *shapes, Shape shape) {
    if (shapes->count == shapes->capacity) {
        size_t capacity = MAX(2, 2 * shapes->count);
        Shape *items = schemas_take(schemas, capacity, sizeof *items);
        if (!items)
            return;
        for (size_t i = 0; i < shapes->count; i++)
            items[i] = shapes->items[i];
        shapes->items = items;
        shapes->capacity = capacity;
    }
    /* After a failure a shape may lack its limits, and so stand for too much. */
    if (!schemas->failed)
        shapes->items[shapes->count++] = shape;
}

static Schema *create(Schemas *schemas, SchemaKind kind, const json_t *json) {
    Schema *schema = schemas_take(schemas, 1, sizeof *schema);
    if (schema)
        *schema = (Schema){
            .kind = kind, .json = json, .expansion = kind == SCHEMA_GIVEN ? SCHEMA_DONE : SCHEMA_WAITING};
    return schema;
}

bool schemas_open(Schemas *schemas, Terms *terms, const json_t *root, Shapes (*expand)(Schemas *, Schema *),
                  Error *err) {
    *schemas = (Schemas){.terms = terms, .root = root, .place = root, .expand = expand, .err = err};
    schemas->anything = create(schemas, SCHEMA_GIVEN, root);
    schemas->nothing = create(schemas, SCHEMA_GIVEN, root);
    if (!schemas->anything || !schemas->nothing)
        return false;
    schemas->anything->negation = schemas->nothing;
    schemas->nothing->negation = schemas->anything;
    for (ShapeKind kind = 0; kind < SHAPE_KINDS; kind++)
        shapes_add(schemas, &schemas->anything->shapes, (Shape){.kind = kind});
    return schemas_ok(schemas);
}

void schemas_close(Schemas *schemas) {
    arena_free(&schemas->arena);
}

Schema *schema_at(Schemas *schemas, SchemaKind kind, const json_t *json) {
    void **known =
        schemas_memo(schemas, kind == SCHEMA_SOURCE ? MEMO_SOURCE : MEMO_VALUE, &json, sizeof(void *));
    if (known && !*known)
        *known = create(schemas, kind, json);
    return known && *known ? *known : schemas->nothing;
}

Schema *schema_of_shape(Schemas *schemas, Shape shape) {
    Schema *schema = create(schemas, SCHEMA_GIVEN, schemas->place);
    if (!schema)
        return schemas->nothing;
    shapes_add(schemas, &schema->shapes, shape);
    return schema;
}

static size_t parts_of(Schema **schema, Schema ***parts) {
    bool is_all = (*schema)->kind == SCHEMA_ALL;
    *parts = is_all ? (*schema)->parts : schema;
    return is_all ? (*schema)->part_count : 1;
}

/* Intersections are flat, free of repeats and interned, so that intersecting recursive schemas comes back to
 * one that is known. They keep the order of their parts, which is the order of their properties. */
Schema *schema_both(Schemas *schemas, Schema *one, Schema *other) {
    if (one == other || other == schemas->anything || one == schemas->nothing)
        return one;
    if (one == schemas->anything || other == schemas->nothing)
        return other;
    Schema **first, **second;
    size_t first_count = parts_of(&one, &first), second_count = parts_of(&other, &second),
           count = first_count;
    Schema **parts = schemas_join(schemas, first, first_count, second, second_count, sizeof(Schema *));
    if (!parts || !schemas_spend(schemas, first_count * second_count / 16))
        return schemas->nothing;
    for (size_t j = 0; j < second_count; j++) {
        bool is_new = true;
        for (size_t i = 0; i < first_count; i++) {
            if (first[i] == second[j]->negation)
                return schemas->nothing;
            is_new = is_new && first[i] != second[j];
        }
        if (is_new)
            parts[count++] = second[j];
    }
    void **known = schemas_memo(schemas, MEMO_ALL, parts, count * sizeof(Schema *));
    if (known && !*known) {
        Schema *all = create(schemas, SCHEMA_ALL, one->json);
        if (all) {
            all->parts = parts;
            all->part_count = count;
        }
        *known = all;
    }
    return known && *known ? *known : schemas->nothing;
}

Schema *schema_not(Schemas *schemas, Schema *schema) {
    if (schema->negation)
        return schema->negation;
    Schema *negation = create(schemas, SCHEMA_NOT, schema->json);
    if (!negation)
        return schemas->nothing;
    negation->negation = schema;
    schema->negation = negation;
    return negation;
}

Shapes schema_shapes(Schemas *schemas, Schema *schema) {
    if (schema->expansion == SCHEMA_DONE)
        return schema->shapes;
    if (schema->expansion == SCHEMA_UNDER_WAY)
        schemas_refuse(schemas, schemas->place, "$ref",
                       "leads back to itself with no array or object between");
    if (schemas->depth == SCHEMA_MAX_DEPTH)
        schemas_refuse(schemas, schemas->place, schemas->keyword, "is nested more than %d deep",
                       SCHEMA_MAX_DEPTH);
    if (!schemas_spend(schemas, 4))
        return (Shapes){0};
    const json_t *place = schemas->place;
    const char *keyword = schemas->keyword;
    schemas->place = schema->json;
    schemas->keyword = NULL;
    schema->expansion = SCHEMA_UNDER_WAY;
    schemas->depth++;
    Shapes shapes = schemas->expand(schemas, schema);
    bool ok = schemas_ok(schemas);
    schemas->depth--;
    schemas->place = place;
    schemas->keyword = keyword;
    schema->expansion = ok ? SCHEMA_DONE : SCHEMA_WAITING;
    schema->shapes = ok ? shapes : (Shapes){0};
    return schema->shapes;
}

bool schema_probe(Schemas *schemas, Schema *schema, Shapes *out) {
    *out = schema->shapes;
    if (schema->expansion != SCHEMA_WAITING)
        return schema->expansion == SCHEMA_DONE;
    if (schema->resists_probes || schemas->probe_depth == MAX_PROBE_DEPTH || !schemas_ok(schemas))
        return false;
    schemas->probe_depth++;
    *out = schema_shapes(schemas, schema);
    schemas->probe_depth--;
    schema->resists_probes = schemas->failed;
    schemas->failed = schemas->is_exhausted;
    return !schema->resists_probes;
}
