#include "kernels/cpu/shortlist.h"

#include "kernels/cpu/sample.h"

#include <math.h>
#include <string.h>

/* What one rank says of one row, as it crosses to the leader. */
typedef struct {
    WeightSum raw, adjusted; /* of all its tokens */
    Range tokens;            /* its share */
    int32_t count;           /* that are listed */
    int32_t unused;
    /* If it lists them all, their logits follow. Otherwise their ids do, and then their logits. */
} Shortlist;
_Static_assert(sizeof(Shortlist) + sizeof(float) <= SHORTLIST_SPARE_COLUMNS * sizeof(float),
               "it fits in its row");

typedef struct {
    float raw, adjusted; /* the first is NaN if any logit is not finite */
} Peaks;

static bool lists_all(const Shortlist *list) {
    return list->count == list->tokens.count;
}

static size_t bytes_of(const Shortlist *list) {
    size_t numbers = (size_t)list->count * (lists_all(list) ? 1 : 2);
    return sizeof *list + ROUND_UP(numbers * sizeof(float), _Alignof(Shortlist));
}

static Choices share_of(const ShortlistOp *op, int row) {
    return (Choices){buffer_floats(op->logits, row), .first = op->tokens.begin, .count = op->tokens.count};
}

static void mark(uint32_t *mask, int32_t bit) {
    mask[bit / 32] |= 1u << bit % 32;
}

/* ---- Each rank ---- */

void shortlist_find_peaks(const RowSampler *sampler, const ShortlistOp *op, int row) {
    Choices share = share_of(op, row);
    Choices adjusted = sampler->output->forced < 0 ? choices_adjust(sampler, share) : share;
    double *all = memset(buffer_doubles(op->peaks, row), 0, (size_t)op->peaks->stride * sizeof *all);
    double *own = all + op->rank * SHORTLIST_PEAKS;
    own[0] = choices_best(sampler, share);
    own[1] = adjusted.logits == share.logits ? own[0] : choices_best(sampler, adjusted);
}

static Peaks peaks_of(const ShortlistOp *op, int row) {
    Peaks best = {-INFINITY, -INFINITY};
    const double *own = buffer_doubles(op->peaks, row);
    for (int rank = 0; rank < op->ranks; rank++, own += SHORTLIST_PEAKS) {
        if (isnan(own[0]))
            return (Peaks){NAN, NAN};
        best = (Peaks){fmaxf(best.raw, (float)own[0]), fmaxf(best.adjusted, (float)own[1])};
    }
    return best;
}

/* Adds up the share's weights, and marks its tokens that matter, counting from the first. */
static void weigh_and_mark(const RowSampler *sampler, Choices share, Peaks peaks, Shortlist *list) {
    const SampleScratch *scratch = sampler->scratch;
    const BatchOutput *output = sampler->output;
    list->raw = sampler->kernels->weigh(share.logits, share.count, peaks.raw, 1, scratch->weights);

    Candidate top[MAX_TOP_LOGPROBS];
    int top_count = MIN(output->top_count, share.count);
    choices_find_top(share, top_count, top);
    for (int i = 0; i < top_count; i++)
        mark(scratch->listed, top[i].place);
    if (range_has(list->tokens, output->forced))
        mark(scratch->listed, output->forced - share.first);
    if (output->forced >= 0)
        return;

    Choices choices = choices_adjust(sampler, share);
    list->adjusted =
        sample_weigh(sampler, choices, peaks.adjusted, choices.logits == share.logits ? &list->raw : NULL);
    double least_total = fmax(weight_sum_value(list->adjusted), 1); /* the row's best weighs 1 */
    for (int i = 0, count = sample_narrow(sampler, choices, peaks.adjusted, least_total); i < count; i++)
        mark(scratch->listed, choices_token(choices, scratch->candidates[i].place) - share.first);
}

void shortlist_make(const RowSampler *sampler, const ShortlistOp *op, int row) {
    uint32_t *marks = sampler->scratch->listed;
    Choices share = share_of(op, row);
    Peaks peaks = peaks_of(op, row);
    Shortlist list = {.tokens = op->tokens};
    memset(marks, 0, (size_t)mask_words(share.count) * sizeof *marks);
    if (!isnan(peaks.raw))
        weigh_and_mark(sampler, share, peaks, &list);

    Choices kept = choices_keep(sampler, (Choices){share.logits, .count = share.count}, marks);
    char *out = (char *)buffer_floats(op->logits, row), *numbers = out + sizeof list;
    list.count = 2 * kept.count < share.count ? kept.count : share.count;
    size_t bytes = (size_t)list.count * sizeof(float);
    if (lists_all(&list)) {
        memmove(numbers, share.logits, bytes);
    } else {
        memcpy(numbers, kept.tokens, bytes);
        memcpy(numbers + bytes, kept.logits, bytes);
    }
    memcpy(out, &list, sizeof list);
}

size_t shortlist_pack(const ShortlistOp *op) {
    size_t packed = 0;
    for (int row = 0; row < op->outputs.count; row++) {
        const Shortlist *list = (const Shortlist *)buffer_floats(op->logits, row);
        size_t bytes = bytes_of(list);
        memmove((char *)op->logits->data + packed, list, bytes);
        packed += bytes;
    }
    return packed;
}

/* ---- The leader ---- */

static void unpack(const Shortlist *list, const SampleScratch *scratch) {
    const int32_t *places = (const int32_t *)(list + 1);
    const float *logits = (const float *)(list + 1) + (lists_all(list) ? 0 : list->count);
    for (int i = 0; i < list->count; i++) {
        int32_t token = list->tokens.begin + (lists_all(list) ? i : places[i]);
        scratch->listed_logits[token] = logits[i];
        mark(scratch->listed, token);
    }
}

static WeightSum add_sums(WeightSum a, WeightSum b) {
    for (int i = 0; i < WEIGHT_PIECES; i++)
        a.pieces[i] += b.pieces[i];
    return a;
}

/* Puts the row's listed tokens in the scratch, and returns the sums of all ranks. */
static Shortlist join(const RowSampler *sampler, const ShortlistOp *op, int row) {
    Shortlist all = {0};
    memset(sampler->scratch->listed, 0, (size_t)mask_words(sampler->vocabulary) * sizeof(uint32_t));
    const char *at = op->logits->data;
    for (int i = 0; i < op->ranks * op->outputs.count; i++) {
        const Shortlist *list = (const Shortlist *)at;
        at += bytes_of(list);
        if (i % op->outputs.count != row)
            continue;
        unpack(list, sampler->scratch);
        all.raw = add_sums(all.raw, list->raw);
        all.adjusted = add_sums(all.adjusted, list->adjusted);
    }
    return all;
}

static int32_t draw_listed(const RowSampler *sampler, Choices row, float best, double total) {
    uint32_t *listed = sampler->scratch->listed;
    Range mask = sampler->output->mask;
    for (int word = 0; word < mask.count; word++)
        listed[word] &= sampler->batch->masks[mask.begin + word];
    Choices choices = choices_keep(sampler, choices_shift(sampler, row), listed);
    sample_weigh(sampler, choices, best, NULL);
    return sample_draw(sampler, choices, best, total);
}

void shortlist_sample(const RowSampler *sampler, const ShortlistOp *op, int row, TokenLogprob *results) {
    const BatchOutput *output = sampler->output;
    Peaks peaks = peaks_of(op, row);
    if (isnan(peaks.raw)) {
        results[0] = (TokenLogprob){.token = TOKEN_NOT_FINITE};
        return;
    }
    Shortlist sums = join(sampler, op, row);
    double log_total = log(weight_sum_value(sums.raw));
    Choices whole = {sampler->scratch->listed_logits,
                     .count = sampler->vocabulary}; /* stale where it is not listed */
    if (output->top_count > 0) {
        Choices listed = choices_keep(sampler, whole, sampler->scratch->listed);
        Candidate top[MAX_TOP_LOGPROBS];
        choices_find_top(listed, output->top_count, top);
        for (int i = 0; i < output->top_count; i++)
            results[1 + i] = (TokenLogprob){choices_token(listed, top[i].place),
                                            sample_logprob(top[i].logit, peaks.raw, log_total)};
    }
    int32_t token = output->forced >= 0
                        ? output->forced
                        : draw_listed(sampler, whole, peaks.adjusted, weight_sum_value(sums.adjusted));
    results[0] = (TokenLogprob){token, sample_logprob(whole.logits[token], peaks.raw, log_total)};
}
