#include "engine/drafts/round.h"

#include <stdlib.h>
#include <string.h>

bool round_open(Round *round, const Model *target, const Limits *limits, Error *err) {
    *round = (Round){.limits = *limits, .masks = {.model = target}};
    round->step = malloc(step_bytes(step_capacity(limits)));
    return round->step || error_no_memory(err);
}

void round_close(Round *round) {
    free(round->masks.words);
    free(round->step);
}

void round_clear(Round *round) {
    round->count = (BatchCounts){0};
}

/* ---- Counting ---- */

static int history_tokens(const Passage *passage) {
    return sampling_has_penalties(&passage->draft->request->sampling) ? passage->position : 0;
}

static int own_mask_words(const Round *round, const Passage *passage) {
    return masks_apply_at(passage->draft->request, passage->position) ? mask_words(round->limits.vocabulary)
                                                                      : 0;
}

/* Those that the draft model has tokens for come first. */
static int own_biases(const Round *round, const Request *request) {
    int count = request->bias_count;
    while (count > 0 && request->biases[count - 1].token >= round->limits.vocabulary)
        count--;
    return count;
}

static void count_guess(const Round *round, const Passage *passage, BatchCounts *counts) {
    counts->outputs++;
    counts->results++;
    counts->history_tokens += history_tokens(passage);
    counts->mask_words += own_mask_words(round, passage);
    counts->biases += own_biases(round, passage->draft->request);
}

bool round_add(Round *round, Shadow *shadow, const Draft *draft, int position, int most_rows) {
    int backlog = shadow_backlog(shadow, position);
    Passage passage = {shadow, draft, position, MIN(backlog, most_rows), backlog <= most_rows};
    BatchCounts count = round->count, capacity = step_capacity(&round->limits);
    count.sequences++;
    count.rows += passage.rows;
    count.pages += CEIL_DIV(position - backlog + passage.rows, PAGE_TOKENS);
    if (passage.guesses)
        count_guess(round, &passage, &count);
    if (count.sequences > capacity.sequences || count.rows > capacity.rows || count.pages > capacity.pages ||
        count.history_tokens > capacity.history_tokens || !shadow_reserve(shadow, draft, position))
        return false;
    round->passages[round->count.sequences] = passage;
    round->count = count;
    return true;
}

/* ---- Packing ---- */

/* Makes the request's mask at a position, and leaves its constraint where it stood. */
static bool make_mask(Round *round, const Draft *draft, int position) {
    int reached = draft_advance_constraint(draft, position);
    bool ok = reached == position && masks_make(&round->masks, 0, draft->request, position, &(Error){0});
    draft_rewind_constraint(draft, reached);
    return ok;
}

/* Copies that mask for the draft model's vocabulary. False if it then allows nothing. */
static bool fit_mask(const Round *round, uint32_t *out) {
    int vocabulary = round->limits.vocabulary, words = mask_words(vocabulary);
    int common = MIN(words, mask_words(round->masks.model->vocabulary));
    memcpy(out, masks_at(&round->masks, 0), (size_t)common * sizeof *out);
    memset(out + common, 0, (size_t)(words - common) * sizeof *out);
    if (vocabulary % 32)
        out[words - 1] &= ((uint32_t)1 << vocabulary % 32) - 1;
    return !mask_allows_none(out, vocabulary);
}

/* The guess follows the last row that `at` counts. Where its mask cannot be had, it does without. */
static void pack_guess(Round *round, const Passage *passage, const Batch *batch, BatchCounts at) {
    const Request *request = passage->draft->request;
    int history = history_tokens(passage), words = own_mask_words(round, passage);
    bool is_masked = words && make_mask(round, passage->draft, passage->position) &&
                     fit_mask(round, batch->masks + at.mask_words);
    Range biases = {at.biases, own_biases(round, request)};
    batch->output_rows[at.outputs] = at.rows - 1;
    batch->outputs[at.outputs] = (BatchOutput){.sampling = request->sampling,
                                               .position = passage->position,
                                               .forced = -1,
                                               .result = at.results,
                                               .history = history ? at.history_tokens : -1,
                                               .prompt_count = request->prompt_count,
                                               .mask = {at.mask_words, is_masked ? words : 0},
                                               .biases = biases};
    memcpy(batch->histories + at.history_tokens, passage->shadow->tokens, (size_t)history * sizeof(int32_t));
    for (int i = 0; i < biases.count; i++)
        batch->biases[biases.begin + i] = request->biases[i];
}

Batch round_pack(Round *round) {
    *round->step = (Step){.kind = STEP_COMPUTE, .count = round->count};
    Batch batch = step_batch(round->step);
    BatchCounts at = {0};
    for (const Passage *own = round->passages; own < round->passages + round->count.sequences; own++) {
        shadow_read(own->shadow, own->draft, own->position, own->rows, &batch, &at);
        if (own->guesses) {
            pack_guess(round, own, &batch, at);
            count_guess(round, own, &at);
        }
    }
    return batch;
}
