#include "engine/drafts/lookup.h"

#include "common/random.h"
#include "engine/drafts/odds.h"

#include <stdlib.h>

/* As in LZ77, the positions that follow the same few tokens are chained, newest first, and a search follows a
 * chain for only so long. The chains of three tokens reach far back; those of one find the short matches. */
static const int KEY_TOKENS[] = {3, 1};
enum { INDEXES = COUNT_OF(KEY_TOKENS), CHAIN_STEPS = 16, LONGEST_MATCH = 32, LEAST_ROOM = 1024 };

/* Matches are graded by their length. The chances are those to expect before any has been seen. */
static const struct {
    int length;
    float chance;
} GRADES[] = {{0, 0.25f}, {1, 0.15f}, {2, 0.3f},
              {3, 0.45f}, {4, 0.6f},  {6, 0.7f},
              {9, 0.8f},  {16, 0.9f}, {LONGEST_MATCH, 0.95f}};

/* A request is judged by its own record, and at first by that of all requests. */
#define REMEMBERED_OF_ONE 48.0f
#define REMEMBERED_OF_ALL 1024.0f
enum { MOST_SCORED_AT_ONCE = 64 };

/* By grade, and by whether an equally long match goes on differently. */
typedef struct {
    Odds odds[COUNT_OF(GRADES)][2];
} Record;

typedef struct {
    Drafter drafter;
    Record record;
} LookupDrafter;

typedef struct {
    int source; /* the position of the token to copy; 0 if there is no match */
    int length; /* 0 where a copy goes on past a replaced token */
    bool is_disputed;
} Match;

/* Position 0 follows no token, so it ends a chain. */
typedef struct {
    DraftMemo memo;
    int room;      /* a power of two */
    int indexed;   /* the positions before this are in the chains */
    int copied;    /* the source of the last token that was guessed right */
    int copied_to; /* the position of that token */
    Record record;
    int32_t *newest[INDEXES];  /* by the hash of a key */
    int32_t *earlier[INDEXES]; /* by position */
    int32_t arrays[];
} History;

/* ---- Finding matches ---- */

static int32_t *chain_of(const History *history, int index, const int32_t *tokens, int position) {
    uint64_t hash = 0;
    for (int i = MAX(position - KEY_TOKENS[index], 0); i < position; i++)
        hash = random_mix(hash, (uint64_t)tokens[i]);
    return &history->newest[index][hash & (uint64_t)(history->room - 1)];
}

static void index_up_to(History *history, const int32_t *tokens, int end) {
    for (; history->indexed < end; history->indexed++) {
        for (int index = 0; index < INDEXES; index++) {
            int32_t *newest = chain_of(history, index, tokens, history->indexed);
            history->earlier[index][history->indexed] = *newest;
            *newest = history->indexed;
        }
    }
}

/* An edit goes on from the last token that was copied, and a new copy is likeliest to begin at the top. */
static bool is_read_sooner(int source, int other, int copied) {
    return (source > copied) != (other > copied) ? source > copied : source < other;
}

static void consider(Match *best, const int32_t *tokens, int position, int source, int copied) {
    int length = 0;
    while (length < MIN(source, LONGEST_MATCH) &&
           tokens[source - 1 - length] == tokens[position - 1 - length])
        length++;
    if (length > best->length) {
        *best = (Match){source, length, false};
    } else if (length == best->length && length > 0) {
        best->is_disputed |= tokens[source] != tokens[best->source];
        if (is_read_sooner(source, best->source, copied))
            best->source = source;
    }
}

static Match find_match(const History *history, const int32_t *tokens, int position, int copied) {
    Match best = {0};
    if (copied + 1 < position)
        consider(&best, tokens, position, copied + 1, copied);
    for (int index = 0; index < INDEXES; index++) {
        int source = *chain_of(history, index, tokens, position);
        for (int step = 0; source > 0 && step < CHAIN_STEPS; step++) {
            consider(&best, tokens, position, source, copied);
            source = history->earlier[index][source];
        }
    }
    /* A token that matches nothing and ends a copy may only have replaced one. */
    if (!best.source && history->copied > 0 && position == history->copied_to + 2)
        best.source = history->copied + 2;
    return best;
}

/* ---- Their chances ---- */

static size_t grade_of(Match match) {
    size_t grade = COUNT_OF(GRADES) - 1;
    while (match.length < GRADES[grade].length)
        grade--;
    return grade;
}

static Odds *odds_of(Record *record, Match match) {
    return &record->odds[grade_of(match)][match.is_disputed];
}

static float chance_of(LookupDrafter *lookup, History *history, Match match) {
    float expected = GRADES[grade_of(match)].chance * (match.is_disputed ? 0.6f : 1);
    float of_all = odds_chance(*odds_of(&lookup->record, match), expected);
    return odds_chance(*odds_of(&history->record, match), of_all);
}

/* Indexes the tokens that have become certain, and scores each against the guess that it would have had. */
static void catch_up(LookupDrafter *lookup, History *history, const Draft *draft) {
    const int32_t *tokens = draft->tokens;
    index_up_to(history, tokens, MAX(draft->request->prompt_count, draft->known - MOST_SCORED_AT_ONCE));
    for (int position = history->indexed; position < draft->known; position++) {
        Match match = find_match(history, tokens, position, history->copied);
        if (match.source > 0) {
            bool is_right = tokens[match.source] == tokens[position];
            odds_note(odds_of(&history->record, match), is_right, REMEMBERED_OF_ONE);
            odds_note(odds_of(&lookup->record, match), is_right, REMEMBERED_OF_ALL);
            if (is_right) {
                history->copied = match.source;
                history->copied_to = position;
            }
        }
        index_up_to(history, tokens, position + 1);
    }
}

/* ---- The drafter ---- */

static void destroy_history(DraftMemo *history) {
    free(history);
}

/* A request that outgrows its history gets one of twice the size. NULL if there is no memory. */
static History *history_of(const Draft *draft) {
    History *old = (History *)*draft->memo;
    if (old && draft->known <= old->room)
        return old;
    int room = LEAST_ROOM;
    while (room < draft->known)
        room *= 2;
    History *history = calloc(1, sizeof *history + (size_t)room * 2 * INDEXES * sizeof(int32_t));
    if (!history)
        return NULL;
    *history = (History){.memo = {destroy_history}, .room = room};
    for (int index = 0; index < INDEXES; index++) {
        history->newest[index] = history->arrays + (size_t)room * 2 * (size_t)index;
        history->earlier[index] = history->newest[index] + room;
    }
    if (old) {
        history->record = old->record;
        history->copied = old->copied;
        history->copied_to = old->copied_to;
        index_up_to(history, draft->tokens, old->indexed);
        free(old);
    }
    *draft->memo = &history->memo;
    return history;
}

static void extend_one(LookupDrafter *lookup, Draft *draft, Stakes stakes) {
    History *history = history_of(draft);
    if (!history)
        return;
    catch_up(lookup, history, draft);
    int copied = history->copied + (draft->end - draft->known);
    for (;;) {
        Match match = find_match(history, draft->tokens, draft->end, copied);
        if (match.source == 0 ||
            !draft_add(draft, draft->tokens[match.source], chance_of(lookup, history, match), stakes))
            return;
        copied = match.source;
    }
}

static bool extend(Drafter *drafter, Draft *drafts, int count, Stakes stakes, Error *err) {
    (void)err;
    for (Draft *draft = drafts; draft < drafts + count; draft++)
        extend_one((LookupDrafter *)drafter, draft, stakes);
    return true;
}

static void destroy(Drafter *drafter) {
    free(drafter);
}

Drafter *lookup_drafter_create(Error *err) {
    LookupDrafter *lookup = malloc(sizeof *lookup);
    if (!lookup) {
        error_no_memory(err);
        return NULL;
    }
    *lookup = (LookupDrafter){.drafter = {extend, destroy}};
    return &lookup->drafter;
}
