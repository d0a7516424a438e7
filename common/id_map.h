/* Finds structs by a 64-bit id in logarithmic time. Each struct begins with its `uint64_t` id, and stays
 * its owner's. */
#pragma once

#include "common/error.h"

/* Starts as {0}, and holds no memory when empty. */
typedef struct {
    void *root;
} IdMap;

/* No entry with the same id may be in the map. */
bool id_map_add(IdMap *map, void *entry, Error *err);

/* The entry, or NULL. */
void *id_map_find(const IdMap *map, uint64_t id);

/* Some entry, or NULL if the map is empty. */
void *id_map_any(const IdMap *map);

void id_map_remove(IdMap *map, uint64_t id);
