/* The kernels behind kernels/mixers.h and the residual streams, on the terms of kernels.h. A call may queue
 * several launches, whose number and grids depend only on its arguments. */
#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/mixers.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- recurrent.cu and scan.cu ---- */

/* A RecurOp. */
typedef struct {
    RecurrentRule rule;
    int key_heads, value_heads, key_size, value_size, tap_count;
    Rows projected, taps, tap_biases, log_rates, step_biases, skips, norm;
    float epsilon;
    Rows recent, states, work, output;
} Recurrence;

/* The step's sequences that have more rows than this. No graph of a decode step has any. */
enum { LONG_PROMPT_ROWS = 1 + MAX_DRAFT_ROWS };
typedef struct {
    Range sequences; /* from the first of them to the last */
    int count, rows, longest;
} LongPrompts;

/* Its three rounds, in order. `runs` counts all of the step's. */
cudaError_t launch_convolve(const Queue *, StepView, int runs, LongPrompts, const Recurrence *);
cudaError_t launch_scan(const Queue *, StepView, int sequences, LongPrompts, const Recurrence *);
cudaError_t launch_gate_and_norm(const Queue *, int rows, const Recurrence *);

/* ---- entries.cu ---- */

/* An EntryCache. */
typedef struct {
    Rows rows;
    StateKind kind;
    int group;
} Entries;

/* HeadColumns. The rows begin with the first head, so they need not be aligned. */
typedef struct {
    Rows rows;
    int step;
} Heads;

/* A PlaceOp. */
typedef struct {
    int heads, size, normed;
    Heads input, output;
    NormKind norm;
    Rows weight, bias, angles;
    float epsilon;
    int first_rotated;
    RotaryPairing pairing;
    bool backwards;
    Entries cache;
} HeadPlacing;
cudaError_t launch_place(const Queue *, StepView, int rows, const HeadPlacing *);

/* Copies the first `size` columns of each head, and fills the rest of the output's step with zeros. */
cudaError_t launch_align_heads(const Queue *, int rows, int heads, int size, Heads input, Heads output);

/* A CompressOp. */
typedef struct {
    Entries tail;
    int group;
    bool overlaps;
    Rows biases, output;
} Compression;
cudaError_t launch_compress(const Queue *, StepView, int rows, const Compression *);

/* ---- choose.cu and select.cu ---- */

/* A ChooseOp. */
typedef struct {
    int heads;
    Rows queries, chosen;
    Heads weights;
    Entries keys;
    Rows scores;      /* float: a row for each of those in hand, with a column for each key of the longest */
    bool has_prompts; /* so that neighbouring rows may have the same keys */
} Choosing;
/* The stride of scores with a column for each of `keys`, of which `wanted` are chosen. And the most
 * that it is for any `wanted`. */
int score_row_floats(int keys, int wanted);
size_t most_score_row_floats(int keys);
cudaError_t choose_prepare(void);
cudaError_t launch_score_keys(const Queue *, StepView, Range rows, const Choosing *);
cudaError_t launch_select_keys(const Queue *, StepView, Range rows, const Choosing *);

/* ---- entry_attention.cu ---- */

/* An AttendEntriesOp. */
typedef struct {
    int heads, size, value_size, window;
    float scale;
    Rows queries, sinks, chosen, output;
    Entries recent, distant;
    int most_seen; /* entries that any row attends to */
} EntryAttention;
cudaError_t entry_attention_prepare(void);
/* No run has more than `run_rows`. */
cudaError_t launch_attend_entries(const Queue *, StepView, Range runs, int run_rows, const EntryAttention *);
size_t entry_attention_scratch_bytes(const Queue *);

/* ---- streams.cu ---- */

/* A MergeOp. */
typedef struct {
    Streams form;
    float norm_epsilon;
    Rows streams, mix, scales, biases, merged;
} Merging;
cudaError_t launch_merge(const Queue *, int rows, const Merging *);

/* `mix` may be absent. */
cudaError_t launch_spread(const Queue *, int rows, int count, Rows streams, Rows mix, Rows branch);

#ifdef __cplusplus
}
#endif
