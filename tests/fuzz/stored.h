/* The promise that every container makes. */
#pragma once

#include "checkpoint/store.h"
#include "tests/fuzz/fuzz.h"

static inline void fuzz_check_inside(const Store *store, size_t file_size) {
    for (size_t number = 0; number < store->count; number++) {
        const StoredTensor *tensor = &store->tensors[number];
        bool empty = tensor->element_size == 0;
        for (int i = 0; i < tensor->dimensions; i++)
            empty = empty || tensor->shape[i] == 0;
        int64_t last = 0;
        for (int i = 0; i < tensor->dimensions && !empty; i++)
            last += (tensor->shape[i] - 1) * tensor->strides[i];
        if (!empty && (last < 0 || (size_t)last >= file_size ||
                       tensor->offset + (size_t)(last + 1) * tensor->element_size > file_size))
            abort();
    }
}
