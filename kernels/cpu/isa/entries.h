/* Finding and reading cached entries. */
#pragma once

#include "kernels/cpu/isa/lanes.h"

INLINE char *entry_at(const EntryCache *cache, const RowRun *run, int entry) {
    size_t row = (size_t)entry_row(run->pages[cache->kind], cache->group, entry);
    return (char *)cache->rows->data + row * (size_t)cache->rows->stride * cache->rows->element_size;
}

/* 16 channels, which lie inside the entry or its padding. */
INLINE Lanes entry_load(const EntryCache *cache, const char *entry, int channel) {
    return cache->rows->kind == BUFFER_HALF ? lanes_load_fp16((const uint16_t *)entry + channel)
                                            : lanes_load((const float *)entry + channel);
}

/* The first `count` channels from any one, and then zeros. */
INLINE Lanes entry_load_first(const EntryCache *cache, const char *entry, int channel, int count) {
    if (count >= LANES)
        return entry_load(cache, entry, channel);
    float padded[LANES] = {0};
    size_t size = cache->rows->element_size;
    memcpy(padded, entry + (size_t)channel * size, (size_t)count * size);
    return entry_load(cache, (const char *)padded, 0);
}
