#include "checkpoint/feed/catalogue.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A packed catalogue is the count of its entries; for each an EntryHead, its path with a NUL, and its names;
 * and then for each excerpt an ExcerptHead and its bytes. */
typedef struct {
    PathFacts facts;
    int64_t open_failure;
    uint64_t path_bytes, name_bytes;
} EntryHead;

typedef struct {
    uint64_t entry, offset, size;
} ExcerptHead;

struct Excerpt {
    ExcerptHead head; /* first, so that a head alone serves as a key */
    Excerpt *older;
    char data[];
};

CatalogueEntry *catalogue_find(const Catalogue *catalogue, const char *path) {
    const json_t *number = json_object_get(catalogue->numbers, path);
    return number ? &catalogue->entries[json_integer_value(number)] : NULL;
}

CatalogueEntry *catalogue_add(Catalogue *catalogue, const char *path, PathFacts facts) {
    if (!catalogue->entries || catalogue->count == catalogue->capacity) {
        size_t capacity = MAX(2 * catalogue->capacity, 64);
        CatalogueEntry *grown = realloc(catalogue->entries, capacity * sizeof *grown);
        if (!grown)
            return NULL;
        catalogue->entries = grown;
        catalogue->capacity = capacity;
    }
    if (!catalogue->numbers)
        catalogue->numbers = json_object();
    if (json_object_set_new_nocheck(catalogue->numbers, path, json_integer((json_int_t)catalogue->count)))
        return NULL;
    CatalogueEntry *entry = &catalogue->entries[catalogue->count++];
    *entry = (CatalogueEntry){.path = json_object_iter_key(json_object_iter_at(catalogue->numbers, path)),
                              .facts = facts,
                              .open_failure = facts.failure ? facts.failure : EACCES};
    return entry;
}

static int compare_heads(const void *a, const void *b) {
    return memcmp(a, b, sizeof(ExcerptHead));
}

const void *catalogue_recall(const Catalogue *catalogue, size_t entry, uint64_t offset, size_t size) {
    Excerpt *const *found = tfind(&(ExcerptHead){entry, offset, size}, &catalogue->excerpts, compare_heads);
    return found ? (*found)->data : NULL;
}

void catalogue_keep(Catalogue *catalogue, size_t entry, uint64_t offset, const void *data, size_t size) {
    size_t bytes = sizeof(Excerpt) + size;
    if (size > CATALOGUE_MAX_EXCERPT || catalogue->excerpt_bytes + bytes > CATALOGUE_MAX_EXCERPT_BYTES ||
        catalogue_recall(catalogue, entry, offset, size))
        return;
    Excerpt *excerpt = malloc(bytes);
    if (!excerpt)
        return;
    *excerpt = (Excerpt){{entry, offset, size}, catalogue->newest};
    memcpy(excerpt->data, data, size);
    if (!tsearch(excerpt, &catalogue->excerpts, compare_heads)) {
        free(excerpt);
        return;
    }
    catalogue->newest = excerpt;
    catalogue->excerpt_bytes += bytes;
}

void catalogue_forget_excerpts(Catalogue *catalogue) {
    tdestroy(catalogue->excerpts, free);
    catalogue->excerpts = catalogue->newest = NULL;
    catalogue->excerpt_bytes = 0;
}

static void put(Bytes *out, const void *data, size_t size) {
    if (out->data && size > 0)
        memcpy(out->data + out->size, data, size);
    out->size += size;
}

/* With no `out->data`, it only counts the bytes. */
static void put_all(const Catalogue *catalogue, Bytes *out) {
    put(out, &(uint64_t){catalogue->count}, sizeof(uint64_t));
    for (size_t i = 0; i < catalogue->count; i++) {
        const CatalogueEntry *entry = &catalogue->entries[i];
        EntryHead head = {entry->facts, entry->open_failure, strlen(entry->path) + 1, entry->names.size};
        put(out, &head, sizeof head);
        put(out, entry->path, head.path_bytes);
        put(out, entry->names.data, head.name_bytes);
    }
    for (const Excerpt *excerpt = catalogue->newest; excerpt; excerpt = excerpt->older) {
        put(out, &excerpt->head, sizeof excerpt->head);
        put(out, excerpt->data, excerpt->head.size);
    }
}

bool catalogue_pack(const Catalogue *catalogue, Bytes *out, Error *err) {
    Bytes counted = {0};
    put_all(catalogue, &counted);
    *out = (Bytes){malloc(counted.size), 0};
    if (!out->data)
        return error_no_memory(err);
    put_all(catalogue, out);
    return true;
}

/* The next `size` bytes, or NULL if there are fewer. */
static const char *take(Bytes *rest, uint64_t size) {
    if (size > rest->size)
        return NULL;
    rest->data += size;
    rest->size -= size;
    return rest->data - size;
}

static bool take_into(Bytes *rest, void *out, size_t size) {
    const char *data = take(rest, size);
    return data && memcpy(out, data, size);
}

/* Bytes that end with a NUL, unless there are none. */
static const char *take_texts(Bytes *rest, uint64_t size) {
    const char *data = take(rest, size);
    return data && (size == 0 || data[size - 1] == '\0') ? data : NULL;
}

static bool refuse(Error *err) {
    return error_runtime(err, "the list of the model's files arrived damaged");
}

static bool take_entry(Bytes *rest, Catalogue *out, Error *err) {
    EntryHead head;
    if (!take_into(rest, &head, sizeof head) || head.path_bytes == 0)
        return refuse(err);
    const char *path = take_texts(rest, head.path_bytes), *names = take_texts(rest, head.name_bytes);
    if (!path || !names || catalogue_find(out, path))
        return refuse(err);
    CatalogueEntry *entry = catalogue_add(out, path, head.facts);
    if (!entry || !(entry->names.data = malloc(head.name_bytes + 1)))
        return error_no_memory(err);
    entry->open_failure = (int)head.open_failure;
    put(&entry->names, names, head.name_bytes);
    return true;
}

bool catalogue_unpack(Bytes packed, Catalogue *out, Error *err) {
    uint64_t count;
    if (!take_into(&packed, &count, sizeof count))
        return refuse(err);
    while (out->count < count)
        if (!take_entry(&packed, out, err))
            return false;
    while (packed.size > 0) {
        ExcerptHead head;
        const char *data = take_into(&packed, &head, sizeof head) ? take(&packed, head.size) : NULL;
        if (!data || head.entry >= count)
            return refuse(err);
        catalogue_keep(out, head.entry, head.offset, data, head.size);
    }
    return true;
}

void catalogue_free(Catalogue *catalogue) {
    catalogue_forget_excerpts(catalogue);
    for (size_t i = 0; i < catalogue->count; i++)
        free(catalogue->entries[i].names.data);
    free(catalogue->entries);
    json_decref(catalogue->numbers);
    *catalogue = (Catalogue){0};
}
