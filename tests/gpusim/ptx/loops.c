/* Finds a kernel's main loops. The compiler lays blocks out in any order, so a jump backward need not be a
 * loop: instructions are in one if each can be reached from the others. */
#include "tests/gpusim/heap.h"
#include "tests/gpusim/ptx/kernel.h"

#include <stdlib.h>
#include <string.h>

enum { FROM_HEAD = 1, TO_HEAD = 2, IN_LOOP = FROM_HEAD | TO_HEAD };

/* Carries the two marks along an edge, each in its own direction. True if that changed anything. */
static bool spread(uint8_t *marks, size_t from, size_t to) {
    bool changes = (marks[from] & ~marks[to] & FROM_HEAD) || (marks[to] & ~marks[from] & TO_HEAD);
    marks[to] |= marks[from] & FROM_HEAD;
    marks[from] |= marks[to] & TO_HEAD;
    return changes;
}

static bool spread_from(const Kernel *kernel, uint8_t *marks, size_t index) {
    const Instruction *in = &kernel->code[index];
    bool goes_on = in->guard || (in->flow != FLOW_BRANCH && in->flow != FLOW_EXIT);
    bool changed = goes_on && spread(marks, index, index + 1);
    return (in->flow == FLOW_BRANCH && spread(marks, index, in->detail)) || changed;
}

static void mark_around(const Kernel *kernel, uint8_t *marks, size_t head) {
    memset(marks, 0, kernel->code_count);
    marks[head] = IN_LOOP;
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < kernel->code_count; i++) {
            changed |= spread_from(kernel, marks, i);
            changed |= spread_from(kernel, marks, kernel->code_count - 1 - i);
        }
    }
}

void kernel_find_main_loops(Kernel *kernel) {
    Instruction *code = kernel->code;
    size_t count = kernel->code_count;
    bool kernel_multiplies = false;
    for (size_t i = 0; i < count; i++)
        kernel_multiplies |= code[i].multiplies;
    uint8_t *marks = heap_allocate(count);
    for (size_t jump = 0; jump < count; jump++) {
        if (code[jump].flow != FLOW_BRANCH || code[jump].detail > jump || code[jump].in_main_loop)
            continue;
        mark_around(kernel, marks, code[jump].detail);
        bool is_main = !kernel_multiplies;
        for (size_t i = 0; i < count; i++)
            is_main |= marks[i] == IN_LOOP && code[i].multiplies;
        for (size_t i = 0; is_main && marks[jump] == IN_LOOP && i < count; i++)
            code[i].in_main_loop |= marks[i] == IN_LOOP;
    }
    free(marks);
}
