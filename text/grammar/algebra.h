/* The constructors that simplify terms as they make them. How they simplify never depends on the order of
 * ids, which differs with what was cached. */
#pragma once

#include "text/grammar/store.h"

Term algebra_concat(Terms *terms, Term first, Term second);

/* The union of the terms that were pushed onto `gathered` since it had `base` of them. It pops them. */
Term algebra_union(Terms *terms, uint32_t base);

/* Unlike term_repeat, it does not take the empty text out of `term`. */
Term algebra_repeat(Terms *terms, Term term, uint32_t least, uint32_t most);

/* `kind` is NODE_BOTH or NODE_EXCEPT. The result may match nothing without being TERM_NOTHING. */
Term algebra_filter(Terms *terms, TermKind kind, Term a, Term b);

/* Defines `static void name(type *items, size_t count)`, which sorts by the number `key(item)`. Most lists
 * here are too short for qsort to pay. */
#define DEFINE_SORT(name, type, key)                                         \
    static int name##_order(const void *a, const void *b) {                  \
        uint32_t one = key(*(const type *)a), other = key(*(const type *)b); \
        return (one > other) - (one < other);                                \
    }                                                                        \
    static void name(type items[], size_t count) {                           \
        if (count > 32) {                                                    \
            qsort(items, count, sizeof *items, name##_order);                \
            return;                                                          \
        }                                                                    \
        for (size_t i = 1; i < count; i++) {                                 \
            type item = items[i];                                            \
            size_t at = i;                                                   \
            for (; at > 0 && key(items[at - 1]) > key(item); at--)           \
                items[at] = items[at - 1];                                   \
            items[at] = item;                                                \
        }                                                                    \
    }
