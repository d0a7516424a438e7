/* The operations of the mixers other than plain attention. They work on all of the batch's rows, unless they
 * have a count of their own. */
#pragma once

#include "common/tensor/maths.h"
#include "kernels/batch.h"
#include "kernels/buffer.h"

/* ---- Recurrent state ---- */

/* Each sequence's tokens go through these steps in order. A value head uses key head
 * head / (value_heads / key_heads), and has a state S [key_size][value_size] in fp32.
 *
 * 1. Each channel of q, k and v becomes silu(its last few values × its taps + its bias). The last tap meets
 * the present token.
 * 2. step = softplus(step + step_biases[head]), and S ×= exp(-exp(log_rates[head]) × step).
 * 3. RULE_DELTA: q and k are divided by sqrt(Σx² + DELTA_EPSILON), and q by sqrt(key_size) too. Then
 *                S += k (sigmoid(strength) × (v - Sᵀk))ᵀ, and o = Sᵀq.
 *    RULE_MAMBA: S += k (step × v)ᵀ, and o = Sᵀq + skips[head] × v.
 * 4. RULE_DELTA: output = norm(o) × silu(gate), with an RMS norm over each head.
 *    RULE_MAMBA: output = norm(o × silu(gate)), with one over all the value heads of a key head.
 *
 * The state is a slot: a row of `recent` and of `states`, which the backend lays out as it likes. The batch
 * says which slot a sequence starts from, and after which rows the state is saved. */
typedef struct {
    RecurrentRule rule;
    int key_heads, value_heads, key_size, value_size;
    const Buffer *projected;  /* float: all the q, k, v, gates, strengths (RULE_DELTA only) and steps */
    const Buffer *taps;       /* [taps][the channels of q, k and v] */
    const Buffer *tap_biases; /* may be NULL */
    const Buffer *log_rates, *step_biases, *skips;
    const Buffer *norm; /* RULE_DELTA: [value_size]. RULE_MAMBA: [value_heads × value_size] */
    float epsilon;
    Buffer *recent; /* float: [slots][(taps - 1) × the channels of q, k and v] */
    Buffer *states; /* float: [slots][value_heads × recurrent_head_floats] */
    Buffer *work;   /* float: [rows][the channels of q, k and v], for the backend's own use */
    Buffer *output; /* activation: [rows][value_heads × value_size] */
} RecurOp;

#define DELTA_EPSILON 1e-6f

static inline int recurrent_head_floats(int key_size, int value_size) {
    return key_size * ROUND_UP(value_size, PANEL_ROWS);
}

/* ---- Cached entries ---- */

/* One vector for each `group` positions, which all heads share. Entry e lies in the page that has its group's
 * last position, and exists from that position on. So it depends only on the tokens up to its page's end, as
 * the prefix cache needs. */
typedef struct {
    Buffer *rows;   /* half or float: [pages × entries_in_page][channels]; NULL for no cache */
    StateKind kind; /* whose page tables it is read by */
    int group;      /* at least 1 */
} EntryCache;

static inline int entries_in_page(int group) {
    return CEIL_DIV(PAGE_TOKENS, group);
}

/* The row of an entry, given a sequence's page table. */
static inline int entry_row(const int32_t *pages, int group, int entry) {
    int last = (entry + 1) * group - 1;
    return pages[last / PAGE_TOKENS] * entries_in_page(group) + last % PAGE_TOKENS / group;
}

/* In each row of an activation or a float buffer, head h begins at column first + h × step. */
typedef struct {
    Buffer *buffer;
    int first, step;
} HeadColumns;

/* Normalizes and rotates the heads of the input, and puts them in the output or in the cache. The input's
 * heads are then undefined. With neither, they stay in their places. */
typedef struct {
    int rows, heads, size;
    HeadColumns input;

    int normed; /* how many of a head's first channels are normalized; may be 0 */
    NormKind norm;
    const Buffer *weight, *bias; /* each may be NULL */
    float epsilon;

    const Buffer *angles; /* NULL for no rotation */
    int first_rotated;    /* a head's channel */
    RotaryPairing pairing;
    bool backwards;

    HeadColumns output;
    EntryCache cache; /* for one head, and all of the batch's rows. Only a row that ends a group is stored */
} PlaceOp;

/* output's head h = input's head h × member hᵀ. Both are activations, and nothing else in the output is
 * written. The members are alike in shape, and have no units. */
typedef struct {
    int rows;
    const MatrixGroup *matrices;
    HeadColumns input, output;
} HeadMatmulOp;

/* For each row that ends a group, pools that group into the row's output: each channel is the mean of the
 * positions' values, weighted by a softmax over the positions of gate + biases[the place in the group].
 * Where groups overlap, values, gates and biases are twice as wide as the output. The softmax then covers the
 * first halves in the group before, if there is one, and the second halves in this one. Other rows' outputs
 * are undefined. */
typedef struct {
    EntryCache tail; /* for each position, its values and then its gates */
    int group;
    bool overlaps;
    const Buffer *biases;
    Buffer *output; /* float */
} CompressOp;

/* Scores each key that exists at a row's position: Σ over heads of weight × relu(query · key). `chosen` gets
 * the numbers of the best, as many as it has columns, in rising order. Ties go to the lowest number. A row
 * that has no more keys than that is left as it is, since it takes them all. A score that is not finite makes
 * its row NaN. */
typedef struct {
    int heads;
    const Buffer *queries; /* activation: [rows][heads][a key's channels] */
    HeadColumns weights;   /* one column for each head */
    EntryCache keys;
    Buffer *chosen; /* float */
} ChooseOp;

/* Attention in which all heads share the entries: each is a key, and its first channels are the value. One
 * softmax covers the sink, a window of the recent entries, and the distant ones that exist at the row's
 * position. */
typedef struct {
    int heads;
    const Buffer *queries; /* activation: [rows][heads][an entry's channels] */
    float scale;
    const Buffer *sinks; /* as in AttendOp; may be NULL */

    EntryCache recent; /* with groups of 1; may be none */
    int window;
    EntryCache distant; /* may be none */
    /* From a ChooseOp; may be NULL. A row that has more distant entries than this has columns reads only
     * those named here. If that is anything but the numbers of such entries, its output is NaN. */
    const Buffer *chosen;

    int value_size;
    Buffer *output; /* activation: [rows][heads × value_size] */
} AttendEntriesOp;
