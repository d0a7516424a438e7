#include "engine/drafts/forced.h"

#include "engine/drafts/odds.h"

#include <stdlib.h>

#define EXPECTED_CHANCE 0.8f
#define REMEMBERED_GUESSES 128.0f

typedef struct {
    Drafter drafter;
    Odds odds;
} ForcedDrafter;

/* The last tokens that were offered, whether or not they got rows. */
typedef struct {
    DraftMemo memo;
    Range positions;
    int32_t tokens[MAX_DRAFT_ROWS + 1];
} Offer;

static void destroy_offer(DraftMemo *offer) {
    free(offer);
}

static void score_offer(ForcedDrafter *forced, const Offer *offer, const Draft *draft) {
    int known = MIN(offer->positions.count, draft->known - offer->positions.begin);
    bool is_right = true;
    for (int i = 0; is_right && i < known; i++) {
        is_right = offer->tokens[i] == draft->tokens[offer->positions.begin + i];
        odds_note(&forced->odds, is_right, REMEMBERED_GUESSES);
    }
}

static void extend_one(ForcedDrafter *forced, Draft *draft, Stakes stakes) {
    Offer *offer = (Offer *)*draft->memo;
    if (!offer) {
        offer = calloc(1, sizeof *offer);
        if (!offer)
            return;
        offer->memo.destroy = destroy_offer;
        *draft->memo = &offer->memo;
    }
    score_offer(forced, offer, draft);
    Constraint *constraint = draft->request->constraint;
    int count = constraint->forced(constraint, offer->tokens, draft->limit - draft->end);
    offer->positions = (Range){draft->end, count};
    float chance = odds_chance(forced->odds, EXPECTED_CHANCE);
    for (int i = 0; i < count && draft_add(draft, offer->tokens[i], chance, stakes); i++)
        continue;
}

static bool extend(Drafter *drafter, Draft *drafts, int count, Stakes stakes, Error *err) {
    (void)err;
    for (Draft *draft = drafts; draft < drafts + count; draft++)
        if (draft->request->constraint)
            extend_one((ForcedDrafter *)drafter, draft, stakes);
    return true;
}

static void destroy(Drafter *drafter) {
    free(drafter);
}

Drafter *forced_drafter_create(Error *err) {
    ForcedDrafter *forced = malloc(sizeof *forced);
    if (!forced) {
        error_no_memory(err);
        return NULL;
    }
    *forced = (ForcedDrafter){.drafter = {extend, destroy}};
    return &forced->drafter;
}
