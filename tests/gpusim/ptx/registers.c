/* PTX has a new register for nearly every value, and a row for each would not fit the processor's caches. So
 * registers that live briefly take turns in the same rows. */
#include "tests/gpusim/heap.h"
#include "tests/gpusim/ptx/kernel.h"

#include <stdlib.h>

enum { MAX_MENTIONS = MAX_OPERANDS + 3 };

/* Of a register or a constant, by its first row. */
typedef struct {
    bool is_mentioned;
    bool is_brief; /* no way leads to a mention of it but through the first, which sets it */
    size_t last;   /* the instruction */
    uint32_t row;  /* the new one, or ROW_NONE */
} Life;

typedef struct {
    uint32_t *rows;
    size_t count;
} FreeRows;

/* The results come last, and their number is the instruction's `result_count`. */
static int list_mentions(Instruction *in, uint32_t *out[MAX_MENTIONS]) {
    int count = 0;
    out[count++] = &in->guard;
    for (int i = 0; i < in->address_count; i++)
        out[count++] = &in->addresses[i].row;
    for (int i = in->operand_count; i-- > 0;)
        out[count++] = &in->operands[i];
    return count;
}

static void find_lives(Kernel *kernel, Life *lives) {
    bool *is_target = heap_allocate(kernel->code_count * sizeof *is_target);
    for (size_t i = 0; i < kernel->code_count; i++)
        if (kernel->code[i].flow == FLOW_BRANCH)
            is_target[kernel->code[i].detail] = true;
    for (size_t i = 0, entry = 0; i < kernel->code_count; i++) {
        Instruction *in = &kernel->code[i];
        entry = is_target[i] ? i : entry;
        uint32_t *mentions[MAX_MENTIONS];
        int count = list_mentions(in, mentions);
        for (int m = 0; m < count; m++) {
            Life *life = &lives[*mentions[m]];
            bool sets = !in->guard && m >= count - in->result_count;
            life->is_brief = life->is_mentioned ? life->is_brief && life->last >= entry : sets;
            life->is_mentioned = true;
            life->last = i;
        }
    }
    free(is_target);
}

void kernel_pack_rows(Kernel *kernel, const bool *is_wide) {
    Life *lives = heap_allocate(kernel->row_count * sizeof *lives);
    find_lives(kernel, lives);
    kernel->row_count = FIXED_ROWS;
    for (Constant *constant = kernel->constants; constant < kernel->constants + kernel->constant_count;
         constant++) {
        lives[constant->row] = (Life){.row = kernel->row_count};
        constant->row = kernel->row_count;
        kernel->row_count += 2;
    }

    FreeRows spare[2] = {0}; /* narrow, and wide */
    for (size_t i = 0; i < kernel->code_count; i++) {
        uint32_t *mentions[MAX_MENTIONS], old[MAX_MENTIONS];
        int count = list_mentions(&kernel->code[i], mentions);
        for (int m = 0; m < count; m++) {
            old[m] = *mentions[m];
            if (old[m] < FIXED_ROWS)
                continue;
            Life *life = &lives[old[m]];
            FreeRows *pool = &spare[is_wide[old[m]]];
            if (!life->row && life->is_brief && pool->count) {
                life->row = pool->rows[--pool->count];
            } else if (!life->row) {
                life->row = kernel->row_count;
                kernel->row_count += 1u + is_wide[old[m]];
            }
            *mentions[m] = life->row;
        }
        /* Only now, since an instruction may write a result before it has read all its sources. */
        for (int m = 0; m < count; m++) {
            Life *life = &lives[old[m]];
            if (old[m] >= FIXED_ROWS && life->is_brief && life->last == i) {
                FreeRows *pool = &spare[is_wide[old[m]]];
                APPEND(pool->rows, pool->count, life->row);
                life->is_brief = false;
            }
        }
    }
    free(spare[0].rows);
    free(spare[1].rows);
    free(lives);
}
