#include "tests/gpu_check/ranks.h"

#include "tests/gpu_check/timing.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HIDDEN = 203, MOST_ROWS = 3, SHARE = 2 * PANEL_ROWS, LAST_SHARE = 21 };

typedef struct {
    Rig rig;
    const CudaCollectives *nccl;
    int rank, ranks;
    Range *shares; /* of the vocabulary */
    Buffer *partial, *logits, *residual;
} Rank;

static void join(Rank *self, Meeting *meeting) {
    for (GroupKind kind = 0; self->rank == 0 && kind < GROUP_KINDS; kind++)
        MUST(self->nccl->make_id(&meeting->ids[kind], &failure));
    if (self->rank == 0)
        meeting->ready = true;
    while (!meeting->ready)
        usleep(1000);
    for (GroupKind kind = 0; kind < GROUP_KINDS; kind++)
        MUST(self->nccl->join(self->rig.backend, kind, &meeting->ids[kind], self->rank, self->ranks,
                              &failure));
}

static uint64_t seed_of(int step, int rank) {
    return (uint64_t)step << 32 | (uint64_t)rank;
}

/* Sums of noise are exact, in any order. */
static float expected_at(const Rank *self, const Buffer *buffer, int step, int row, int column) {
    if (buffer == self->residual)
        return noise(seed_of(step, 0), row, column);
    if (buffer == self->logits)
        return noise(seed_of(step, column / SHARE), row, column % SHARE);
    float sum = 0;
    for (int rank = 0; rank < self->ranks; rank++)
        sum += noise(seed_of(step, rank), row, column);
    return sum;
}

static void verify(Rank *self, const char *operation, const Buffer *buffer, int step, int rows) {
    float *values = rig_read(&self->rig, buffer);
    for (int row = 0; row < rows; row++) {
        for (int column = 0; column < buffer->columns; column++) {
            float value = values[row * buffer->stride + column];
            float expected = expected_at(self, buffer, step, row, column);
            if (value != expected)
                fail("%s gave GPU %d %g, not %g, in step %d, row %d, column %d", operation, self->rank, value,
                     expected, step, row, column);
        }
    }
    free(values);
}

/* All ranks are one stage, and then each is a stage of its own. */
static void check_step(Rank *self, int step) {
    Rig *rig = &self->rig;
    Backend *backend = rig->backend;
    int rows = rig->batch.count.rows;
    Buffer *buffers[] = {self->partial, self->logits, self->residual};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        rig_fill(rig, buffers[i], noise, seed_of(step, self->rank));
    rig_begin(rig);
    MUST(self->nccl->all_reduce(backend, self->partial, rows, &failure) &&
         self->nccl->gather(backend, self->logits, rows, self->shares, &failure));
    rig_end(rig);
    verify(self, "an all-reduce", self->partial, step, rows);
    if (self->rank == 0)
        verify(self, "a gather", self->logits, step, rows);

    rig_describe(rig, &(Range){0, MOST_ROWS}, 1);
    rig_begin(rig);
    MUST(self->rank == 0 || self->nccl->receive(backend, self->residual, rows, self->rank - 1, &failure));
    MUST(self->rank == self->ranks - 1 ||
         self->nccl->send(backend, self->residual, rows, self->rank + 1, &failure));
    rig_end(rig);
    verify(self, "a send", self->residual, step, rows);
}

static void reduce(Rig *rig, const void *partial, int repeat) {
    (void)repeat;
    MUST(rig->plugin->collectives->all_reduce(rig->backend, (Buffer *)partial, rig->batch.count.rows,
                                              &failure));
}

void check_rank(Meeting *meeting, int rank, int ranks, bool small) {
    Rank self = {rig_open_gpu(rank, DTYPE_FP16, true), .rank = rank, .ranks = ranks};
    Rig *rig = &self.rig;
    self.nccl = rig->plugin->collectives;
    if (!self.nccl) {
        if (rank == 0)
            puts("skipped: NCCL was not found when this was built. NCCL_ROOT may name its folder");
        rig_close(rig);
        return;
    }
    join(&self, meeting);
    int vocabulary = (ranks - 1) * SHARE + LAST_SHARE, timed_rows[] = {2, small ? 5 : 512};
    self.shares = must_allocate((size_t)ranks, sizeof *self.shares);
    for (int i = 0; i < ranks; i++)
        self.shares[i] = (Range){i * SHARE, MIN(SHARE, vocabulary - i * SHARE)};
    self.partial = rig_buffer(rig, BUFFER_PARTIAL, MOST_ROWS, HIDDEN);
    self.residual = rig_buffer(rig, BUFFER_FLOAT, MOST_ROWS, HIDDEN);
    self.logits = rig_buffer(rig, BUFFER_FLOAT, MOST_ROWS, rank == 0 ? vocabulary : self.shares[rank].count);
    rig_prepare(rig, timed_rows[1], timed_rows[1], PAGE_TOKENS, vocabulary);

    rig_describe(rig, &(Range){0, MOST_ROWS}, 1);
    check_step(&self, 0);
    for (int step = 1; step <= 4; step++) { /* two graphs, each captured and then replayed */
        rig_describe_decode(rig, step % 2 ? 1 : MOST_ROWS, step);
        check_step(&self, step);
    }
    if (rank == 0)
        printf("ok: all-reduce, gather and send on %d GPUs\n", ranks);

    int hidden = small ? HIDDEN : 14336;
    const Buffer *zeros = rig_buffer(rig, BUFFER_PARTIAL, timed_rows[1], hidden);
    for (size_t i = 0; i < COUNT_OF(timed_rows); i++) {
        rig_describe_decode(rig, timed_rows[i], 0);
        double seconds = time_operation(rig, reduce, zeros, small);
        if (rank == 0)
            printf("An all-reduce of %d × %d floats takes %.1f µs\n", timed_rows[i], hidden, seconds * 1e6);
    }
    free(self.shares);
    rig_close(rig);
}
