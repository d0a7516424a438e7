#include "engine/drafts/small_model.h"

#include "engine/drafts/opinions.h"
#include "engine/drafts/round.h"
#include "engine/drafts/thrift.h"

#include <math.h>
#include <stdlib.h>

/* An answer is expected to go on for as long as it has so far, and at least for this many tokens. */
enum { USUAL_ANSWER = 192 };

typedef struct {
    Drafter drafter;
    SmallModel small;
    const Model *target;
    ShadowPools pools;
    Round round;
    Thrift thrift;
    Reputation reputation;
} SmallDrafter;

typedef struct {
    DraftMemo memo;
    Shadow shadow;
    Opinions opinions;
} Follower;

/* A draft, while the model works on it. */
typedef struct {
    Draft *draft;
    Follower *follower;
    int next; /* the model has had its say before this position */
} Case;

/* All the drafts of a step. */
typedef struct {
    SmallDrafter *own;
    Stakes stakes;
    Case cases[FULL_BATCH];
    int count;
    double seconds; /* spent on guesses so far */
} Sitting;

/* ---- Following a request ---- */

static void destroy_follower(DraftMemo *memo) {
    shadow_close(&((Follower *)memo)->shadow);
    free(memo);
}

/* NULL if there is no memory. */
static Follower *follower_of(SmallDrafter *own, const Draft *draft) {
    if (*draft->memo)
        return (Follower *)*draft->memo;
    Follower *follower = malloc(sizeof *follower);
    if (!follower)
        return NULL;
    follower->memo.destroy = destroy_follower;
    follower->shadow = shadow_open(&own->pools, draft);
    opinions_start(&follower->opinions, &own->reputation, draft);
    *draft->memo = &follower->memo;
    return follower;
}

static void follow(Case *item, int position) {
    shadow_follow(&item->follower->shadow, item->draft, position);
    opinions_drop_after(&item->follower->opinions, item->follower->shadow.count);
}

static void open_case(Sitting *sitting, Draft *draft) {
    Case item = {draft, follower_of(sitting->own, draft), draft->begin};
    if (!item.follower)
        return;
    follow(&item, draft->begin);
    opinions_score(&item.follower->opinions, draft);
    int allowed = draft_advance_constraint(draft, draft->end);
    draft_rewind_constraint(draft, allowed);
    draft_cut(draft, allowed);
    sitting->cases[sitting->count++] = item;
}

/* ---- Where to ask ---- */

/* A position at which the model has no opinion yet, and the tokens that one is expected to bring. */
typedef struct {
    int position; /* 0 if it is worth asking nowhere */
    float worth;
    float displaced; /* the worth of the guess that is there already, or 0 */
} Question;

static bool ends_answer(const Sitting *sitting, const Draft *draft, int position) {
    const Request *request = draft->request;
    return position >= draft->begin && (!request->ignore_eos || request->constraint) &&
           model_is_eos(sitting->own->target, draft->tokens[position]);
}

/* Where a guess with this chance would add most to the draft. */
static Question best_question(const Sitting *sitting, const Case *item, float chance) {
    const Draft *draft = item->draft;
    Question best = {0};
    float best_gain = 0;
    for (int position = item->next; position <= draft->end && position < draft->limit; position++) {
        if (ends_answer(sitting, draft, position - 1))
            break;
        float before = draft_worth_before(draft, position);
        Question question = {position, before * chance,
                             position < draft->end ? before * draft->chances[position - draft->begin] : 0};
        float gain = question.worth - fmaxf(question.displaced, sitting->stakes.least_worth);
        if (gain > best_gain) {
            best = question;
            best_gain = gain;
        }
    }
    return best;
}

static bool offer_opinion(const Sitting *sitting, Case *item, int position) {
    if (position > item->draft->end || position >= item->draft->limit)
        return false;
    follow(item, position);
    if (!opinions_have(&item->follower->opinions, position))
        return false;
    opinions_offer(&item->follower->opinions, item->draft, position, sitting->stakes);
    item->next = position + 1;
    return true;
}

/* On the way, it offers the opinions that it has, which cost nothing. */
static Question next_question(const Sitting *sitting, Case *item, float least_chance) {
    float chance = fmaxf(opinions_chance(&item->follower->opinions), least_chance);
    for (;;) {
        while (offer_opinion(sitting, item, item->next))
            continue;
        Question question = best_question(sitting, item, chance);
        if (!question.position || !offer_opinion(sitting, item, question.position))
            return question;
    }
}

static int backlog_of(const Case *item, Question question) {
    return shadow_backlog(&item->follower->shadow, question.position);
}

static bool catching_up_pays(const Sitting *sitting, const Case *item, Question question) {
    const Request *request = item->draft->request;
    int known = item->draft->known, made = known - request->prompt_count;
    int remaining = MIN(MAX(made, USUAL_ANSWER), sitting->own->small.limits.max_context - known);
    Prospect prospect = {.backlog = backlog_of(item, question),
                         .remaining =
                             request->max_tokens < 0 ? remaining : MIN(remaining, request->max_tokens - made),
                         .requests = sitting->count,
                         .chance = opinions_chance(&item->follower->opinions)};
    return thrift_catching_up_pays(&sitting->own->thrift, sitting->stakes, prospect);
}

/* ---- Passes ---- */

static bool add_passage(const Sitting *sitting, Case *item, Question question) {
    SmallDrafter *own = sitting->own;
    int rows = backlog_of(item, question);
    if (rows > NEAR_ROWS) /* The last row is left for the pass that guesses. */
        rows = MIN(rows - 1,
                   thrift_piece_rows(&own->thrift, sitting->stakes, own->small.limits.max_batch_tokens));
    return round_add(&own->round, &item->follower->shadow, item->draft, question.position, rows);
}

static bool run_round(Sitting *sitting, Error *err) {
    SmallDrafter *own = sitting->own;
    const SmallModel *small = &own->small;
    TokenLogprob results[FULL_BATCH];
    double start = small->clock(small->context);
    Batch batch = round_pack(&own->round);
    if (!small->compute(small->context, &batch, results, err))
        return error_context(err, "the draft model");
    double seconds = small->clock(small->context) - start;
    small->tally->seconds += seconds;
    sitting->seconds += batch.count.outputs ? seconds : 0;
    (batch.count.outputs ? thrift_note_pass : thrift_note_piece)(&own->thrift, batch.count.rows, seconds);

    TokenLogprob *result = results;
    for (const Passage *done = own->round.passages; done < own->round.passages + batch.count.sequences;
         done++) {
        shadow_publish(done->shadow, done->draft);
        if (!done->guesses)
            continue;
        if (result->token >= own->target->vocabulary)
            result->token = TOKEN_NOT_FINITE; /* Its vocabulary is padded further. */
        opinions_add(&((Follower *)*done->draft->memo)->opinions, done->position, *result++);
    }
    for (Case *item = sitting->cases; item < sitting->cases + sitting->count; item++)
        for (int i = 0; i < batch.count.sequences; i++)
            if (own->round.passages[i].draft == item->draft)
                offer_opinion(sitting, item, own->round.passages[i].position);
    return true;
}

/* A token is worth less time than the stakes say, once the step is expected to give more of them. */
static double seconds_a_token_now(const Sitting *sitting) {
    Stakes stakes = sitting->stakes;
    double tokens = stakes.tokens, cost = stakes.tokens;
    for (const Case *item = sitting->cases; item < sitting->cases + sitting->count; item++) {
        for (int position = item->draft->begin; position < item->draft->end; position++) {
            tokens += draft_worth_before(item->draft, position + 1);
            cost += stakes.least_worth;
        }
    }
    return fmin((cost * stakes.seconds_a_token + sitting->seconds) / tokens, stakes.seconds_a_token);
}

/* Each of these fills the round, and returns whether it should be run. */

static bool plan_guesses(Sitting *sitting) {
    Question questions[FULL_BATCH];
    for (int i = 0; i < sitting->count; i++)
        questions[i] = next_question(sitting, &sitting->cases[i], 0);
    double rate = seconds_a_token_now(sitting), saved = 0;
    double row_seconds = sitting->stakes.least_worth * sitting->stakes.seconds_a_token;
    Round *round = &sitting->own->round;
    round_clear(round);
    for (int i = 0; i < sitting->count; i++) {
        Case *item = &sitting->cases[i];
        Question question = questions[i];
        double gain = question.worth * rate - fmax(question.displaced * rate, row_seconds);
        if (gain > 0 && backlog_of(item, question) <= NEAR_ROWS &&
            catching_up_pays(sitting, item, question) && add_passage(sitting, item, question))
            saved += gain;
    }
    return saved > 0 && saved > thrift_pass_seconds(&sitting->own->thrift, round->count.sequences);
}

/* Reads for the request that lags least: in a trial, of all; or else of those that are worth pieces. */
static bool plan_for_nearest(Sitting *sitting, bool is_trial) {
    Case *nearest = NULL;
    Question its = {0};
    for (Case *item = sitting->cases; item < sitting->cases + sitting->count; item++) {
        Question question = next_question(sitting, item, is_trial ? HOPED_CHANCE : 0);
        if (!question.position || !shadow_has_room(&item->follower->shadow, question.position) ||
            (nearest && backlog_of(item, question) >= backlog_of(nearest, its)))
            continue;
        if (is_trial ||
            (backlog_of(item, question) > NEAR_ROWS && catching_up_pays(sitting, item, question))) {
            nearest = item;
            its = question;
        }
    }
    round_clear(&sitting->own->round);
    return nearest &&
           (!is_trial ||
            thrift_grants_trial(&sitting->own->thrift, sitting->stakes, backlog_of(nearest, its))) &&
           add_passage(sitting, nearest, its);
}

/* A step waits for at most one piece. */
static bool hold_sitting(Sitting *sitting, Error *err) {
    bool has_paid = plan_for_nearest(sitting, false);
    if (has_paid && !run_round(sitting, err))
        return false;
    for (; plan_guesses(sitting); has_paid = true)
        if (!run_round(sitting, err))
            return false;
    for (bool goes_on = !has_paid; goes_on && plan_for_nearest(sitting, true);) {
        if (!run_round(sitting, err))
            return false;
        goes_on = sitting->own->round.count.outputs > 0 && sitting->own->thrift.free_passes > 0;
    }
    return true;
}

/* ---- The drafter ---- */

static bool extend(Drafter *drafter, Draft *drafts, int count, Stakes stakes, Error *err) {
    SmallDrafter *own = (SmallDrafter *)drafter;
    if (stakes.seconds_a_token == 0) /* No step has been timed yet. */
        return true;
    Sitting sitting = {.own = own, .stakes = stakes};
    for (Draft *draft = drafts; draft < drafts + count; draft++)
        open_case(&sitting, draft);
    own->small.tally->guesses = own->reputation.scored;
    own->small.tally->right_guesses = own->reputation.right;
    return hold_sitting(&sitting, err);
}

static void destroy(Drafter *drafter) {
    SmallDrafter *own = (SmallDrafter *)drafter;
    round_close(&own->round);
    pages_free(own->pools.pages);
    pages_free(own->pools.slots);
    free(own);
}

Drafter *small_model_drafter_create(const SmallModel *small, const Model *target, Error *err) {
    const Limits *limits = &small->limits;
    SmallDrafter *own = malloc(sizeof *own);
    if (!own) {
        error_no_memory(err);
        return NULL;
    }
    *own = (SmallDrafter){{extend, destroy}, *small, target, {.limits = *limits}, .thrift = thrift_initial()};
    if (round_open(&own->round, target, limits, err) &&
        (own->pools.pages = pages_create(limits->kv_pages, err)) &&
        (!limits->state_slots || (own->pools.slots = pages_create(limits->state_slots, err))))
        return &own->drafter;
    destroy(&own->drafter);
    return NULL;
}
