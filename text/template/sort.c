#include "text/template/sort.h"

#include <stdlib.h>

typedef struct {
    Run *run;
    const Value *keys;
    bool reverse, failed;
} Sorting;

static int compare_places(const void *first, const void *second, void *context) {
    Sorting *sorting = context;
    size_t a = *(const size_t *)first, b = *(const size_t *)second;
    int order = 0;
    if (!sorting->failed)
        sorting->failed = !value_compare(sorting->run, sorting->keys[a], sorting->keys[b], &order);
    if (order == -1 || order == 1)
        return sorting->reverse ? -order : order;
    return (a > b) - (a < b);
}

bool sort_by_keys(Run *run, Value all, Value keys, bool reverse, Value *out) {
    size_t *places = run_take(run, all.count, sizeof *places), width = all.kind == VALUE_MAP ? 2 : 1;
    Value *sorted = places ? value_make(run, all.kind, all.count, out) : NULL;
    if (!sorted)
        return false;
    for (size_t i = 0; i < all.count; i++)
        places[i] = i;
    Sorting sorting = {.run = run, .keys = keys.items, .reverse = reverse};
    qsort_r(places, all.count, sizeof *places, compare_places, &sorting);
    for (size_t i = 0; i < all.count; i++)
        memcpy(&sorted[i * width], &all.items[places[i] * width], width * sizeof *sorted);
    return !sorting.failed;
}

bool sort_map(Run *run, Value map, Value *out) {
    Value keys;
    return value_iterate(run, map, &keys) && sort_by_keys(run, map, keys, false, out);
}
