#include "engine/drafts/opinions.h"

#include "engine/slots.h"

#include <math.h>

_Static_assert((int)MOST_OPINIONS > (int)MAX_GUESSES, "all that are in flight must fit the ring");

/* Guesses are graded by the model's own probability. The chances are those to expect before any is scored. */
static const struct {
    float probability, chance;
} GRADES[OPINION_GRADES] = {{0, 0.35f},   {0.15f, 0.45f}, {0.35f, 0.6f},
                            {0.6f, 0.8f}, {0.8f, 0.9f},   {0.95f, 0.97f}};

/* A request is judged by its own record, and at first by that of all requests. */
#define REMEMBERED_OF_ONE 48.0f
#define REMEMBERED_OF_ALL 256.0f

void opinions_start(Opinions *opinions, Reputation *reputation, const Draft *draft) {
    bool is_greedy = draft->request->sampling.temperature == 0;
    *opinions = (Opinions){.reputation = reputation,
                           .of_all = is_greedy ? &reputation->greedy : &reputation->sampled,
                           .positions = {draft->known, 0}};
}

static Opinion *place_of(Opinions *opinions, int position) {
    return &opinions->ring[position % MOST_OPINIONS];
}

bool opinions_have(const Opinions *opinions, int position) {
    return opinions->ring[position % MOST_OPINIONS].position == position;
}

void opinions_add(Opinions *opinions, int position, TokenLogprob choice) {
    int grade = OPINION_GRADES - 1;
    while (expf(choice.logprob) < GRADES[grade].probability)
        grade--;
    *place_of(opinions, position) = (Opinion){position, choice.token, grade, STANCE_ALONE};
    opinions->positions.count = MAX(opinions->positions.count, position + 1 - opinions->positions.begin);
}

void opinions_drop_after(Opinions *opinions, int position) {
    Range *positions = &opinions->positions;
    while (positions->count > 0 && positions->begin + positions->count - 1 > position)
        place_of(opinions, positions->begin + --positions->count)->position = 0;
}

static void note(OpinionRecord *record, const Opinion *opinion, bool is_right, float memory) {
    odds_note(&record->any, is_right, memory);
    odds_note(&record->by_kind[opinion->grade][opinion->stance], is_right, memory);
}

void opinions_score(Opinions *opinions, const Draft *draft) {
    int end = opinions->positions.begin + opinions->positions.count;
    for (int position = opinions->positions.begin; position < MIN(end, draft->known); position++) {
        if (!opinions_have(opinions, position))
            continue;
        Opinion *opinion = place_of(opinions, position);
        bool is_right = opinion->token == draft->tokens[position];
        note(&opinions->own, opinion, is_right, REMEMBERED_OF_ONE);
        note(opinions->of_all, opinion, is_right, REMEMBERED_OF_ALL);
        opinions->reputation->scored++;
        opinions->reputation->right += is_right;
        opinion->position = 0;
    }
    opinions->positions = (Range){draft->known, MAX(end - draft->known, 0)};
}

float opinions_chance(const Opinions *opinions) {
    return odds_chance(opinions->own.any, odds_chance(opinions->of_all->any, HOPED_CHANCE));
}

static float chance_of(const Opinions *opinions, const Opinion *opinion) {
    /* A model that has been a disappointment is expected to be one in every grade. */
    float expected = GRADES[opinion->grade].chance * fminf(opinions_chance(opinions) / HOPED_CHANCE, 1);
    float of_all = odds_chance(opinions->of_all->by_kind[opinion->grade][opinion->stance], expected);
    return odds_chance(opinions->own.by_kind[opinion->grade][opinion->stance], of_all);
}

void opinions_offer(Opinions *opinions, Draft *draft, int position, Stakes stakes) {
    Opinion *opinion = place_of(opinions, position);
    if (opinion->token == TOKEN_NOT_FINITE)
        return;
    if (position == draft->end)
        opinion->stance = STANCE_ALONE;
    else
        opinion->stance = draft->tokens[position] == opinion->token ? STANCE_AGREES : STANCE_DIFFERS;
    float chance = chance_of(opinions, opinion), *rivals = &draft->chances[position - draft->begin];
    if (opinion->stance == STANCE_ALONE || (opinion->stance == STANCE_DIFFERS && chance > *rivals)) {
        draft_cut(draft, position);
        draft_add(draft, opinion->token, chance, stakes);
        return;
    }
    *rivals = opinion->stance == STANCE_AGREES ? fmaxf(*rivals, chance) : fminf(*rivals, 1 - chance);
    draft->worth = draft_worth_before(draft, draft->end);
}
