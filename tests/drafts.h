/* Scores two fixed texts with a random model, in steps whose drafts are in part rejected. It runs on any
 * backend. */
#pragma once

#include "common/random.h"
#include "common/tensor/half.h"
#include "engine/forward.h"
#include "engine/step.h"
#include "tests/shapes.h"

#include <math.h>
#include <stdlib.h>

typedef enum { WITH_ATTENTION, WITH_RECURRENCE, WITH_ENTRIES, DRAFT_MODELS } DraftModel;
typedef enum { NO_DRAFTS, WRONG_DRAFTS, OVERFLOWING_DRAFTS } Drafting;

static const char *const DRAFT_MODEL_NAMES[] = {"attention", "recurrent layers", "entries"};

enum {
    TEXTS = 2,
    TEXT_PROMPT = 12,
    TEXT_TOKENS = 25,
    TEXT_PAGES = 3,
    TEXT_SLOTS = 2 + MAX_DRAFT_ROWS,
    TEXT_VOCABULARY = 50,
    OVERFLOWING_TOKEN = TEXT_VOCABULARY - 1, /* whose embedding is infinite */
};

typedef struct {
    float logprobs[TEXTS][TEXT_TOKENS]; /* of the token after each position */
    int overflows;                      /* among the rejected rows */
} TextScores;

/* A text's part of a step. */
typedef struct {
    int rows, accepted;
} DraftTurn;

/* Rejected rows cross pages and groups. Several steps have 7 rows, in one text or two, and so share a graph.
 */
static const DraftTurn DRAFT_TURNS[][TEXTS] = {
    {{7, 2}},      {{1, 1}, {6, 3}}, {{4, 1}, {3, 1}}, {{16, 5}, {1, 1}},
    {{0}, {7, 7}}, {{3, 3}, {4, 1}}, {{1, 1}},
};

static inline Model draft_model(DraftModel kind) {
    Model model = model_like(LLAMA_LIKE, 12);
    model.hidden = 40;
    model.vocabulary = TEXT_VOCABULARY;
    model_set_layers(&model, kind == WITH_ATTENTION ? 2 : 4, layer_dense(2, 1, 20, 48));
    model.layers[0].window = 3;
    if (kind == WITH_RECURRENCE)
        model_make_recurrent(&model);
    if (kind == WITH_ENTRIES)
        model_make_latent(&model);
    return model;
}

static inline bool read_draft_weights(const void *context, TensorId tensor, Rect rect,
                                      const MatrixShape *shape, WeightBlock *out, Error *err) {
    (void)context, (void)err;
    float size = tensor_is_vector(tensor) ? 2 : 0.3f;
    for (int row = rect.rows.begin, at = 0; range_has(rect.rows, row); row++) {
        uint64_t key = random_mix(tensor_key(tensor), (uint64_t)row);
        for (int column = 0; column < rect.columns.count; column++, at++) {
            float value = size * (float)(random_uniform(key, (uint32_t)column) - 0.45);
            if (tensor.part == PART_EMBEDDING && row == OVERFLOWING_TOKEN)
                value = INFINITY;
            if (shape->dtype == DTYPE_FP32)
                ((float *)out->values)[at] = value;
            else
                ((uint16_t *)out->values)[at] = fp16_from_float(value);
        }
    }
    return true;
}

static inline int32_t text_token(int text, int position) {
    return (7 * position + 31 * text) % (OVERFLOWING_TOKEN - 1);
}

typedef struct {
    Forward *forward;
    Step *step;
    Drafting drafting;
    int positions[TEXTS], slots[TEXTS];
    TextScores *scores;
} TextScorer;

static inline void describe_turn(const TextScorer *scorer, int text, DraftTurn turn, Batch *batch, int number,
                                 int row) {
    int position = scorer->positions[text], slot = scorer->slots[text];
    batch->sequences[number] = (BatchSequence){
        row, turn.rows, position, {text * TEXT_PAGES, text * TEXT_PAGES}, text * TEXT_SLOTS + slot};
    for (int i = 0; i < turn.rows; i++, row++) {
        bool overflows = scorer->drafting == OVERFLOWING_DRAFTS && i == turn.accepted;
        batch->tokens[row] =
            overflows ? OVERFLOWING_TOKEN : text_token(text, position + i) + (i >= turn.accepted);
        batch->saves[row] = text * TEXT_SLOTS + (slot + 1 + i) % TEXT_SLOTS;
        batch->output_rows[row] = row;
        batch->outputs[row] =
            (BatchOutput){.forced = text_token(text, position + i + 1), .result = row, .history = -1};
    }
}

static inline bool score_turns(TextScorer *scorer, const DraftTurn *turns, Error *err) {
    int rows = turns[0].rows + turns[1].rows, sequences = (turns[0].rows > 0) + (turns[1].rows > 0);
    scorer->step->count =
        (BatchCounts){rows, sequences, rows, rows, TEXTS * TEXT_PAGES, .drafts = rows - sequences};
    Batch batch = step_batch(scorer->step);
    for (int page = 0; page < batch.count.pages; page++)
        batch.page_tables[page] = batch.count.pages - 1 - page;
    for (int text = 0, number = 0; text < TEXTS; text++)
        if (turns[text].rows > 0)
            describe_turn(scorer, text, turns[text], &batch, number++, text * turns[0].rows);
    TokenLogprob results[TEXTS * (1 + MAX_DRAFT_ROWS)];
    if (!forward_step(scorer->forward, &batch, results, err))
        return false;
    for (int text = 0; text < TEXTS; text++) {
        const TokenLogprob *own = results + text * turns[0].rows;
        for (int i = 0; i < turns[text].rows; i++) {
            bool overflowed = own[i].token == TOKEN_NOT_FINITE;
            if (i < turns[text].accepted)
                scorer->scores->logprobs[text][scorer->positions[text]++] = overflowed ? NAN : own[i].logprob;
            else
                scorer->scores->overflows += overflowed;
        }
        scorer->slots[text] = (scorer->slots[text] + turns[text].accepted) % TEXT_SLOTS;
    }
    return true;
}

static inline bool score_all_turns(TextScorer *scorer, Error *err) {
    bool ok = score_turns(scorer, (DraftTurn[]){{TEXT_PROMPT, TEXT_PROMPT}, {TEXT_PROMPT, TEXT_PROMPT}}, err);
    for (size_t i = 0; ok && scorer->drafting != NO_DRAFTS && i < COUNT_OF(DRAFT_TURNS); i++)
        ok = score_turns(scorer, DRAFT_TURNS[i], err);
    while (ok && scorer->positions[0] < TEXT_TOKENS)
        ok = score_turns(scorer, (DraftTurn[]){{1, 1}, {1, 1}}, err);
    return ok;
}

/* The backend must be new, and take fp16. */
static inline bool score_texts(Backend *backend, Pool *pool, DraftModel kind, Drafting drafting,
                               TextScores *out, Error *err) {
    static const Limits LIMITS = {.vocabulary = TEXT_VOCABULARY,
                                  .max_context = TEXT_PAGES * PAGE_TOKENS,
                                  .max_batch_tokens = TEXTS * (1 + MAX_DRAFT_ROWS),
                                  .max_requests = TEXTS,
                                  .kv_pages = TEXTS * TEXT_PAGES,
                                  .state_slots = TEXTS * TEXT_SLOTS};
    Model model = draft_model(kind);
    Shard shard = shard_of_everything(&model);
    shard.leader = true;
    Placement placement = {&model, &shard, DTYPE_FP16, backend};
    Stream stream = {.source = {.read = read_draft_weights}, .pool = pool, .buffer_bytes = MIB};
    Weights weights;
    *out = (TextScores){0};
    TextScorer scorer = {
        .step = calloc(1, step_bytes(step_capacity(&LIMITS))), .drafting = drafting, .scores = out};
    if (weights_load(&placement, &stream, &weights, err))
        scorer.forward = forward_create(&placement, &weights, &LIMITS, collectives_alone(), err);
    bool ok = scorer.forward && (scorer.step || error_no_memory(err)) && score_all_turns(&scorer, err);
    forward_free(scorer.forward);
    weights_free(&weights);
    free(scorer.step);
    return ok;
}
