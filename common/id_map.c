#include "common/id_map.h"

#include <search.h>

static int compare_ids(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* POSIX promises that a node of the tree begins with the pointer to its entry. */
static void *entry_of(void *node) {
    return node ? *(void **)node : NULL;
}

bool id_map_add(IdMap *map, void *entry, Error *err) {
    return tsearch(entry, &map->root, compare_ids) || error_no_memory(err);
}

void *id_map_find(const IdMap *map, uint64_t id) {
    return entry_of(tfind(&id, &map->root, compare_ids));
}

void *id_map_any(const IdMap *map) {
    return entry_of(map->root);
}

void id_map_remove(IdMap *map, uint64_t id) {
    tdelete(&id, &map->root, compare_ids);
}
