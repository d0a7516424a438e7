#include "engine/speculation.h"

#include "common/clock.h"

/* The sequences that may get guesses in a step, and their drafts. */
typedef struct {
    Sequence *sequences[FULL_BATCH];
    Draft drafts[FULL_BATCH];
    int count;
    const Steering *steering;
} Candidates;

static void add_candidate(Candidates *candidates, const Roster *roster, Sequence *sequence, int most) {
    int begin = sequence->scheduled;
    most = MIN(most, roster_room_for_guesses(roster, sequence));
    if (most <= 0 || !steering_has_time_for(candidates->steering, sequence) ||
        !sequence_reserve(sequence, begin + most, &(Error){0}))
        return;
    float worth = sequence_worth(sequence);
    candidates->sequences[candidates->count] = sequence;
    candidates->drafts[candidates->count++] = (Draft){.request = &sequence->request,
                                                      .tokens = sequence->tokens,
                                                      .known = sequence->count,
                                                      .begin = begin,
                                                      .end = begin,
                                                      .limit = begin + most,
                                                      .worth_at_begin = worth,
                                                      .worth = worth};
}

static void find_candidates(Candidates *candidates, const Roster *roster, const Chunks *step) {
    if (step->count.rows >= FULL_BATCH || (step->count.rows == 0 && roster->running_count >= FULL_BATCH))
        return;
    for (int i = 0; i < step->count.sequences; i++)
        add_candidate(candidates, roster, step->list[i].sequence, MAX_DRAFT_ROWS);
    if (step->count.rows > 0)
        return;
    Sequence *sequence;
    TAILQ_FOREACH(sequence, &roster->running, link) {
        if (!sequence->ended && sequence_is_decoding(sequence) && sequence->scheduled >= sequence->count)
            add_candidate(candidates, roster, sequence, 1 + MAX_DRAFT_ROWS);
    }
}

static bool ask_drafters(const Speculation *speculation, Candidates *candidates, Stakes stakes, Error *err) {
    for (int place = 0; place < speculation->drafter_count; place++) {
        for (int i = 0; i < candidates->count; i++)
            candidates->drafts[i].memo = &candidates->sequences[i]->memos[place];
        Drafter *drafter = speculation->drafters[place];
        if (!drafter->extend(drafter, candidates->drafts, candidates->count, stakes, err))
            return false;
    }
    return true;
}

static bool take_guess(Roster *roster, Steering *steering, Sequence *sequence, float chance, int index) {
    if (!sequence->request.constraint)
        return sequence_guess(sequence, roster->pages, chance, index);
    double start = clock_thread_seconds();
    bool is_taken = sequence_guess(sequence, roster->pages, chance, index);
    steering_charge(steering, sequence, start);
    return is_taken;
}

/* The draft is cut at the first guess that has no room or no time, or that the request could not choose. */
static void add_draft(Roster *roster, Steering *steering, Chunks *step, Sequence *sequence,
                      const Draft *draft) {
    BatchCounts capacity = step_capacity(&roster->limits);
    for (int i = 0; i < draft->end - draft->begin; i++) {
        if (!chunks_have_room_for_guess(step, sequence, capacity) ||
            roster_room_for_guesses(roster, sequence) <= 0 || !steering_has_time_for(steering, sequence) ||
            !take_guess(roster, steering, sequence, draft->chances[i], i))
            return;
        chunks_add_guess(step, sequence);
    }
}

bool speculation_fill(Speculation *speculation, Roster *roster, Steering *steering, Chunks *step,
                      Outlook ahead, Outlook *out, Error *err) {
    Opening opening = {step->count.rows, roster->limits.max_batch_tokens, ahead};
    Candidates candidates;
    candidates.count = 0;
    candidates.steering = steering;
    find_candidates(&candidates, roster, step);
    if (candidates.count > 0 &&
        !ask_drafters(speculation, &candidates, policy_stakes(&speculation->costs, opening), err))
        return false;
    *out = policy_trim(&speculation->costs, opening, candidates.drafts, candidates.count);
    for (int i = 0; i < candidates.count; i++)
        add_draft(roster, steering, step, candidates.sequences[i], &candidates.drafts[i]);
    return true;
}
