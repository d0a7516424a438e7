/* How a kernel finds a row's pages in a cache. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"

/* A windowed table has no entries for the pages behind the window. */
DEVICE const int32_t *page_table(const StepView &step, const StepRow &row, StateKind kind) {
    return step.page_tables + (kind == STATE_WINDOWED ? row.window_pages : row.pages);
}
