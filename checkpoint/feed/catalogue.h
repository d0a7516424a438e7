/* All that was learned of the file system while a model was opened: what each path is, what each folder
 * holds, and the bytes of the small reads. A host that has the model makes one (recorder.h). With a copy of
 * it, another opens the model without asking a single small question (remote.h). It is also the list of the
 * files that may be asked for. */
#pragma once

#include "common/volume.h"
#include "json/json.h"

#define CATALOGUE_MAX_EXCERPT (128 * KIB)      /* a larger read is worth a round trip */
#define CATALOGUE_MAX_EXCERPT_BYTES (64 * MIB) /* of all of them */

typedef struct {
    const char *path; /* the catalogue's own */
    PathFacts facts;  /* when it was first seen */
    int open_failure; /* an errno. It is 0 only for a file that has been opened, and so may be read */
    Bytes names;      /* of a folder that has been listed */
} CatalogueEntry;

typedef struct Excerpt Excerpt;

/* Starts as {0}. Several threads may read it at once. */
typedef struct {
    json_t *numbers; /* path -> its place in `entries` */
    CatalogueEntry *entries;
    size_t count, capacity;
    void *excerpts; /* a search tree */
    Excerpt *newest;
    size_t excerpt_bytes;
} Catalogue;

/* NULL where absent. An entry lasts until the next is added. */
CatalogueEntry *catalogue_find(const Catalogue *catalogue, const char *path);

/* The path must be new. NULL if memory runs out. */
CatalogueEntry *catalogue_add(Catalogue *catalogue, const char *path, PathFacts facts);

/* Keeps a copy of what a read of an entry's file gave, if there is room. */
void catalogue_keep(Catalogue *catalogue, size_t entry, uint64_t offset, const void *data, size_t size);

/* The bytes of that very read, or NULL. */
const void *catalogue_recall(const Catalogue *catalogue, size_t entry, uint64_t offset, size_t size);

void catalogue_forget_excerpts(Catalogue *catalogue);

/* For a program of the same edition. The caller frees `out->data`. */
bool catalogue_pack(const Catalogue *catalogue, Bytes *out, Error *err);

/* Fills an empty catalogue, which must be freed even after a failure. */
bool catalogue_unpack(Bytes packed, Catalogue *out, Error *err);

void catalogue_free(Catalogue *catalogue);
