/* A packed catalogue. One that is taken can be walked, and packs again into one that is taken too. */
#include "checkpoint/feed/catalogue.h"
#include "tests/fuzz/fuzz.h"

static void walk(const Catalogue *catalogue) {
    for (const CatalogueEntry *entry = catalogue->entries; entry != catalogue->entries + catalogue->count;
         entry++) {
        if (catalogue_find(catalogue, entry->path) != entry)
            abort();
        for (const char *name = NULL; (name = volume_next_name(entry->names, name));)
            continue;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Catalogue first = {0}, second = {0};
    Bytes packed = {0};
    Error err;
    if (catalogue_unpack((Bytes){(char *)data, size}, &first, &err) && first.count > 0) {
        walk(&first);
        if (!catalogue_pack(&first, &packed, &err) || !catalogue_unpack(packed, &second, &err) ||
            second.count != first.count || second.excerpt_bytes != first.excerpt_bytes)
            abort();
    }
    free(packed.data);
    catalogue_free(&first);
    catalogue_free(&second);
    return 0;
}
