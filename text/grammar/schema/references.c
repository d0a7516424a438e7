#include "text/grammar/schema/references.h"

#include "text/grammar/schema/pointer.h"
#include "text/grammar/schema/strings.h"

/* The document, or a part of it with an `$id`. */
typedef struct {
    Span uri;
    const json_t *json;
} Resource;

typedef struct References {
    Resource root;
    bool takes_plain_id; /* draft 4's `id` */
    bool is_before_2019; /* an identifier beside `$ref` means nothing */
} References;

/* The index of the first of `marks` at or after `from`, or the size. */
static size_t find_any(Span text, size_t from, const char *marks) {
    while (from < text.size && !(text.data[from] && strchr(marks, text.data[from])))
        from++;
    return from;
}

static size_t scheme_size(Span uri) {
    size_t end = find_any(uri, 0, ":/?");
    return end < uri.size && uri.data[end] == ':' ? end + 1 : 0;
}

static size_t path_start(Span uri) {
    size_t start = scheme_size(uri);
    return span_starts_with(span_slice(uri, start, uri.size), span_of("//")) ? find_any(uri, start + 2, "/?")
                                                                             : start;
}

static size_t remove_dot_segments(char *uri, size_t size) {
    Span whole = {uri, size};
    size_t start = path_start(whole), kept = start;
    for (size_t at = start, end; at < size; at = end) {
        size_t slash = find_any(whole, at, "/");
        end = MIN(slash + 1, size);
        Span segment = span_slice(whole, at, slash);
        if (span_equals(segment, span_of(".."))) {
            bool has_parent = kept > start + 1;
            for (kept -= has_parent; has_parent && kept > start && uri[kept - 1] != '/';)
                kept--;
        } else if (!span_equals(segment, span_of("."))) {
            memmove(uri + kept, uri + at, end - at);
            kept += end - at;
        }
    }
    return kept;
}

/* RFC 3986's resolution, of a reference with no fragment. */
static Span resolve(Schemas *schemas, Span base, Span reference) {
    if (reference.size == 0)
        return base;
    size_t kept = path_start(base);
    bool lacks_slash = false;
    if (scheme_size(reference) > 0) {
        kept = 0;
    } else if (span_starts_with(reference, span_of("//"))) {
        kept = scheme_size(base);
    } else if (reference.data[0] != '/') {
        lacks_slash = kept > scheme_size(base) && kept == base.size;
        for (size_t at = kept, end = find_any(base, at, "?"); at < end; at++)
            if (base.data[at] == '/')
                kept = at + 1;
    }
    size_t size = kept + lacks_slash + reference.size;
    char *uri = schemas_spend(schemas, (base.size + size) / 8) ? schemas_take(schemas, size, 1) : NULL;
    if (!uri)
        return base;
    memcpy(uri, base.data, kept);
    uri[kept] = '/';
    memcpy(uri + kept + lacks_slash, reference.data, reference.size);
    return (Span){uri, remove_dot_segments(uri, size)};
}

/* Where the schema of this name is kept. `anchor` is empty for a whole resource. */
static void **named(Schemas *schemas, Span uri, Span anchor) {
    char *key = schemas_take(schemas, uri.size + 1 + anchor.size, 1);
    if (!key)
        return NULL;
    memcpy(key, uri.data, uri.size);
    key[uri.size] = '#';
    memcpy(key + uri.size + 1, anchor.data, anchor.size);
    return schemas_memo(schemas, MEMO_URI, key, uri.size + 1 + anchor.size);
}

static void give_name(Schemas *schemas, Span uri, Span anchor, const json_t *json) {
    void **known = named(schemas, uri, anchor);
    if (known && !*known)
        *known = (void *)json;
}

static Span before_fragment(Span uri) {
    return span_slice(uri, 0, find_any(uri, 0, "#"));
}

static Span fragment_of(Span uri) {
    return span_slice(uri, MIN(find_any(uri, 0, "#") + 1, uri.size), uri.size);
}

/* Notes the names of one schema, and returns the resource that it lies in. */
static const Resource *index_names(Schemas *schemas, const json_t *json, const Resource *resource) {
    const References *references = schemas->references;
    const json_t *id = json_object_get(json, "$id");
    bool has_reference = json_is_string(json_object_get(json, "$ref"));
    if (!id && references->takes_plain_id)
        id = json_object_get(json, "id");
    if (json_is_string(id) && !(has_reference && references->is_before_2019 && json != schemas->root)) {
        Span address = before_fragment(json_span(id)), anchor = fragment_of(json_span(id));
        Resource own = {resolve(schemas, resource->uri, address), json};
        if (anchor.size > 0)
            give_name(schemas, own.uri, anchor, json);
        if (!span_equals(own.uri, resource->uri)) {
            give_name(schemas, own.uri, span_of(""), json);
            const Resource *kept = schemas_copy(schemas, &own);
            resource = kept ? kept : resource;
        }
    }
    static const char *const ANCHORS[] = {"$anchor", "$dynamicAnchor"};
    for (size_t i = 0; i < COUNT_OF(ANCHORS); i++)
        if (json_is_string(json_object_get(json, ANCHORS[i])))
            give_name(schemas, resource->uri, json_span(json_object_get(json, ANCHORS[i])), json);
    return resource;
}

static bool is_one_of(const char *key, const char *const *names) {
    while (*names && strcmp(key, *names) != 0)
        names++;
    return *names != NULL;
}

/* A pointer can make a schema of anything, but only where a keyword expects one does an `$id` count. */
typedef enum { ROLE_SCHEMA, ROLE_MAP_OF_SCHEMAS, ROLE_UNKNOWN } JsonRole;

static JsonRole role_under(const char *keyword) {
    static const char *const MAPS[] = {
        "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties", NULL};
    static const char *const SCHEMAS[] = {"additionalItems",
                                          "additionalProperties",
                                          "allOf",
                                          "anyOf",
                                          "contains",
                                          "else",
                                          "if",
                                          "items",
                                          "not",
                                          "oneOf",
                                          "prefixItems",
                                          "propertyNames",
                                          "then",
                                          "unevaluatedItems",
                                          "unevaluatedProperties",
                                          NULL};
    return is_one_of(keyword, MAPS)      ? ROLE_MAP_OF_SCHEMAS
           : is_one_of(keyword, SCHEMAS) ? ROLE_SCHEMA
                                         : ROLE_UNKNOWN;
}

/* Jansson bounds the depth. */
static void index_all(Schemas *schemas, const json_t *json, const Resource *resource, JsonRole role) {
    for (size_t i = 0; i < json_array_size(json); i++)
        index_all(schemas, json_array_get(json, i), resource, role);
    if (!json_is_object(json) || !schemas_spend(schemas, 4 + json_object_size(json)))
        return;
    if (role == ROLE_SCHEMA)
        resource = index_names(schemas, json, resource);
    void **base =
        json_object_get(json, "$ref") ? schemas_memo(schemas, MEMO_BASE, &json, sizeof(void *)) : NULL;
    if (base)
        *base = (void *)resource;
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)json, key, value) {
        if (json_is_object(value) || json_is_array(value))
            index_all(schemas, value, resource,
                      role == ROLE_SCHEMA    ? role_under(key)
                      : role == ROLE_UNKNOWN ? role
                                             : ROLE_SCHEMA);
    }
}

static bool index_document(Schemas *schemas) {
    const char *draft = json_string_value(json_object_get(schemas->root, "$schema"));
    References references = {
        .root = {span_of(""), schemas->root},
        .takes_plain_id = !draft || strstr(draft, "draft-04"),
        .is_before_2019 = draft && strstr(draft, "draft-0"),
    };
    schemas->references = schemas_copy(schemas, &references);
    if (schemas->references)
        index_all(schemas, schemas->root, &schemas->references->root, ROLE_SCHEMA);
    return schemas_ok(schemas);
}

static Span percent_decoded(Schemas *schemas, Span text) {
    char *room = schemas_take(schemas, text.size, 1);
    return room ? pointer_decode(text, room) : span_of("");
}

static const json_t *follow_pointer(Schemas *schemas, const json_t *json, Span pointer) {
    char *room = schemas_take(schemas, pointer.size + 1, 1);
    return room ? pointer_follow(json, pointer, room) : NULL;
}

const json_t *reference_target(Schemas *schemas, const json_t *schema, const json_t *reference) {
    if (!schemas->references && !index_document(schemas))
        return NULL;
    void **base = schemas_memo(schemas, MEMO_BASE, &schema, sizeof(void *));
    const Resource *resource = base && *base ? *base : &schemas->references->root;
    Span address = before_fragment(json_span(reference)), uri = resolve(schemas, resource->uri, address);
    Span fragment = percent_decoded(schemas, fragment_of(json_span(reference)));
    bool is_pointer = fragment.size == 0 || fragment.data[0] == '/';
    if (is_pointer && address.size == 0) {
        /* Generators scatter identifiers over a schema, and still mean its root by "#". */
        const json_t *target = follow_pointer(schemas, resource->json, fragment);
        return target ? target : follow_pointer(schemas, schemas->root, fragment);
    }
    void **known = named(schemas, uri, is_pointer ? span_of("") : fragment);
    if (!known || !*known)
        return NULL;
    return is_pointer ? follow_pointer(schemas, *known, fragment) : *known;
}
