#include "tests/gpu_check/ranks.h"

#include "common/file.h"
#include "tests/gpu_check/results.h"
#include "tests/gpu_check/timing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HIDDEN = 203, MOST_ROWS = 3, WIDE_SHARE = 3 * PANEL_ROWS, SHARE = 2 * PANEL_ROWS, LAST_SHARE = 21 };

typedef struct {
    Rig rig;
    const CudaCollectives *nccl;
    int rank, ranks;
    Range *shares; /* of the vocabulary */
    Buffer *partial, *activations, *logits, *residual;
} Rank;

int count_ranks(int gpus) {
    return MAX(gpus, 2);
}

/* NCCL refuses two ranks on one GPU unless it takes them to be on different hosts. They then meet over
 * sockets. */
static void pose_as_another_host(int rank) {
    char id[32];
    snprintf(id, sizeof id, "gpu-check-%d", rank);
    if (setenv("NCCL_HOSTID", id, true) || setenv("NCCL_NET", "Socket", false) ||
        setenv("NCCL_SOCKET_IFNAME", "lo", false))
        fail("out of memory");
}

/* They are uneven, as a vocabulary's are: the first half have a panel more, and the last ends inside one. */
static int deal_shares(Rank *self) {
    int vocabulary = 0;
    self->shares = must_allocate((size_t)self->ranks, sizeof *self->shares);
    for (int i = 0; i < self->ranks; i++) {
        int count = i == self->ranks - 1 ? LAST_SHARE : i < self->ranks / 2 ? WIDE_SHARE : SHARE;
        self->shares[i] = (Range){vocabulary, count};
        vocabulary += count;
    }
    return vocabulary;
}

static void rehearse(Rank *self, int rows, int hidden) {
    CudaTraffic traffic = {rows,
                           hidden,
                           self->shares,
                           .source = self->rank - 1,
                           .targets = &(int){self->rank + 1},
                           .target_count = self->rank < self->ranks - 1};
    uint64_t before = self->rig.facts.free_bytes, after;
    MUST(self->nccl->rehearse(self->rig.backend, &traffic, &after, &failure));
    if (self->rank > 0)
        return;
    uint64_t taken = before - MIN(after, before);
    printf("ok: %d ranks have connected, and GPU 0 has %s less free\n", self->ranks, size_text(taken).text);
    Result result = result_begin("connect", "ok");
    result_number(&result, "ranks", self->ranks);
    result_number(&result, "taken_bytes", (double)taken);
    result_save(&result);
}

static void report_passed(const Rank *self, const char *name, const char *words) {
    if (self->rank > 0)
        return;
    printf("ok: %s\n", words);
    Result result = result_begin(name, "ok");
    result_save(&result);
}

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

/* Its sums are exact in any order, even in bf16. */
static float coarse_noise(uint64_t seed, int row, int column) {
    return roundf(4 * noise(seed, row, column));
}

static float expected_at(const Rank *self, const Buffer *buffer, int step, int row, int column) {
    if (buffer == self->residual)
        return noise(seed_of(step, 0), row, column);
    for (int rank = 0; buffer == self->logits && rank < self->ranks; rank++)
        if (range_has(self->shares[rank], column))
            return noise(seed_of(step, rank), row, column - self->shares[rank].begin);
    float sum = 0;
    for (int rank = 0; rank < self->ranks; rank++)
        sum += (buffer == self->activations ? coarse_noise : noise)(seed_of(step, rank), row, column);
    return sum;
}

static void verify(Rank *self, const char *operation, const Buffer *buffer, int step, int rows) {
    float *values = rig_read(&self->rig, buffer);
    for (int row = 0; row < rows; row++) {
        for (int column = 0; column < buffer->columns; column++) {
            float value = values[row * buffer->stride + column];
            float expected = expected_at(self, buffer, step, row, column);
            if (value != expected)
                fail("%s gave rank %d %g, not %g, in step %d, row %d, column %d", operation, self->rank,
                     value, expected, step, row, column);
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
    rig_fill(rig, self->activations, coarse_noise, seed_of(step, self->rank));
    rig_begin(rig);
    MUST(self->nccl->all_reduce(backend, self->partial, rows, &failure) &&
         self->nccl->all_reduce(backend, self->activations, rows, &failure) &&
         self->nccl->gather(backend, self->logits, rows, self->shares, &failure));
    rig_end(rig);
    verify(self, "an all-reduce", self->partial, step, rows);
    verify(self, "an all-reduce in bf16", self->activations, step, rows);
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

static void time_sums(Rank *self, int most_rows, int hidden, bool small) {
    Rig *rig = &self->rig;
    const Buffer *zeros = rig_buffer(rig, BUFFER_ACTIVATION, most_rows, hidden);
    int rows[] = {2, most_rows};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        rig_describe_decode(rig, rows[i], 0);
        double seconds = time_operation(rig, reduce, zeros, small);
        if (self->rank > 0)
            continue;
        printf("An all-reduce of %d × %d in bf16 takes %.1f µs\n", rows[i], hidden, seconds * 1e6);
        char name[64];
        snprintf(name, sizeof name, "all-reduce rows=%d hidden=%d", rows[i], hidden);
        Result result = result_begin(name, "ok");
        result_number(&result, "seconds", seconds);
        result_save(&result);
    }
}

/* Closing must return whatever a failure leaves behind. The last rank stops in the middle of a capture, so
 * its sum never runs, and the others' kernels wait for it for ever. */
static void close_in_a_step(Rank *self, Meeting *meeting) {
    Rig *rig = &self->rig;
    if (self->rank == self->ranks - 1)
        rig_describe_decode(rig, MOST_ROWS + 1, 0);
    else
        rig_describe(rig, &(Range){0, MOST_ROWS}, 1);
    rig_begin(rig);
    MUST(self->nccl->all_reduce(rig->backend, self->activations, MOST_ROWS, &failure));
    meeting->stranded++;
    while (meeting->stranded < self->ranks)
        usleep(1000);
    rig_close(rig);
}

bool check_rank(Meeting *meeting, int rank, int gpus, bool small) {
    int ranks = count_ranks(gpus), most_rows = small ? 5 : 512, hidden = small ? HIDDEN : 8192;
    if (ranks > gpus)
        pose_as_another_host(rank);
    Rank self = {rig_open_gpu(rank % gpus, DTYPE_BF16, true), .rank = rank, .ranks = ranks};
    Rig *rig = &self.rig;
    self.nccl = rig->plugin->collectives;
    if (!self.nccl) {
        if (rank == 0)
            result_skip("nccl", "NCCL was not found when this was built. NCCL_ROOT may name its folder");
        rig_close(rig);
        return false;
    }
    int vocabulary = deal_shares(&self);
    join(&self, meeting);
    rehearse(&self, most_rows, hidden);
    self.partial = rig_buffer(rig, BUFFER_PARTIAL, MOST_ROWS, HIDDEN);
    self.activations = rig_buffer(rig, BUFFER_ACTIVATION, MOST_ROWS, HIDDEN);
    self.residual = rig_buffer(rig, BUFFER_FLOAT, MOST_ROWS, HIDDEN);
    self.logits = rig_buffer(rig, BUFFER_FLOAT, MOST_ROWS, rank == 0 ? vocabulary : self.shares[rank].count);
    rig_prepare(rig, most_rows, most_rows, PAGE_TOKENS, vocabulary);

    rig_describe(rig, &(Range){0, MOST_ROWS}, 1);
    check_step(&self, 0);
    for (int step = 1; step <= 4; step++) { /* two graphs, each captured and then replayed */
        rig_describe_decode(rig, step % 2 ? 1 : MOST_ROWS, step);
        check_step(&self, step);
    }
    char words[96];
    snprintf(words, sizeof words, "all-reduce, gather and send on %d GPU%s", gpus,
             gpus == 1 ? ", between two processes" : "s");
    report_passed(&self, "collectives", words);
    if (gpus > 1) /* processes that take turns on a GPU say nothing of speed */
        time_sums(&self, most_rows, hidden, small);
    close_in_a_step(&self, meeting);
    report_passed(&self, "abort", "abort during a step");
    free(self.shares);
    return true;
}
