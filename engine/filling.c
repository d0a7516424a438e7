#include "engine/filling.h"

#include <limits.h>
#include <math.h>

/* Stages stand idle while a prompt's first chunk fills the pipeline and its last drains it, so there are
 * many. But below LEAST_CHUNK tokens, matmuls wait for memory. */
enum { LEAST_CHUNK = 36, CHUNKS_A_HANDOVER = 16 };

static bool has_work(const Sequence *sequence) {
    return !sequence->ended && sequence->lag == 0 && sequence->scheduled < sequence_inputs(sequence);
}

static bool has_prompt_to_read(const Sequence *sequence) {
    return has_work(sequence) && !sequence_is_decoding(sequence);
}

static bool can_join(const Roster *roster, const Chunks *step, const Sequence *sequence, int most_rows) {
    return sequence && has_work(sequence) && step->count.rows < most_rows &&
           chunks_have_room(step, sequence, step_capacity(&roster->limits));
}

/* ---- Decoding ---- */

static bool awaits_decoding(const Sequence *sequence) {
    return has_work(sequence) && sequence_is_decoding(sequence);
}

/* The earliest step after `after` that was the last of any sequence which awaits decoding; 0 if there is
 * none. */
static uint64_t next_last_step(const Roster *roster, uint64_t after) {
    uint64_t next = 0;
    const Sequence *sequence;
    TAILQ_FOREACH(sequence, &roster->running, link) {
        if (awaits_decoding(sequence) && sequence->last_step > after && (!next || sequence->last_step < next))
            next = sequence->last_step;
    }
    return next;
}

/* Those that have waited longest go first. Returns false if a sequence lacks pages and a later one must first
 * come back from a step. */
static bool add_decodes(Roster *roster, Chunks *step, int most_rows) {
    for (uint64_t last = 0; step->count.rows < most_rows && (last = next_last_step(roster, last));) {
        Sequence *sequence;
        TAILQ_FOREACH(sequence, &roster->running, link) {
            if (sequence->last_step != last || !awaits_decoding(sequence) ||
                !can_join(roster, step, sequence, most_rows))
                continue;
            if (roster_make_room(roster, sequence))
                chunks_add(step, sequence, 1);
            else if (sequence != TAILQ_LAST(&roster->running, SequenceList))
                return false;
        }
    }
    return true;
}

/* ---- How many rows prompts get ---- */

static int rows_to_fill_pipeline(const Pace *pace, const Roster *roster) {
    int64_t chunks = MAX((pace->stages - 1) * CHUNKS_A_HANDOVER, 1);
    int64_t enough = roster->limits.max_batch_tokens * chunks, tokens = 0;
    const SequenceList *lists[] = {&roster->running, &roster->waiting};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const Sequence *s = TAILQ_FIRST(lists[i]); s && tokens < enough; s = TAILQ_NEXT(s, link))
            tokens += has_prompt_to_read(s) ? s->count : 0;
    return (int)CEIL_DIV(MIN(tokens, enough), chunks);
}

/* The rows of a step that passes through all the stages within the gap. */
static int rows_within_gap(const Pace *pace) {
    if (pace->longest_gap == 0)
        return INT_MAX;
    if (pace->seconds_a_row == 0)
        return 0;
    return (int)fmin(pace->longest_gap / (pace->seconds_a_row * pace->stages), INT_MAX);
}

void filling_note_time(Pace *pace, int rows, double seconds) {
    /* A smaller step takes mostly the time to read the weights, which says little of a large one. */
    if (rows >= LEAST_CHUNK / 2)
        pace->seconds_a_row = seconds / rows;
}

/* ---- Prompts ---- */

/* Recurrent state can be cached only after a whole page, so there an unfinished prompt stops at one. */
static int chunk_rows(const Sequence *sequence, int most) {
    int rows = MIN(most, sequence_window_room(sequence));
    int past_page = (sequence->scheduled + rows) % PAGE_TOKENS;
    bool stops_short = rows < sequence_unread(sequence);
    return sequence->slots.pool && stops_short && past_page < rows ? rows - past_page : rows;
}

/* Returns whether the step may take another prompt after this one. */
static bool add_prompt(Roster *roster, Chunks *step, Sequence *sequence, int most_rows) {
    if (!(sequence->is_running ? roster_make_room : roster_admit)(roster, sequence))
        return false;
    chunks_add(step, sequence, chunk_rows(sequence, most_rows - step->count.rows));
    return !has_work(sequence);
}

static Sequence *first_prompt(const Roster *roster) {
    Sequence *sequence = TAILQ_FIRST(&roster->running);
    while (sequence && !has_prompt_to_read(sequence))
        sequence = TAILQ_NEXT(sequence, link);
    return sequence;
}

static Sequence *most_urgent(const Roster *roster) {
    Sequence *best = roster_most_urgent_waiting(roster), *sequence;
    TAILQ_FOREACH(sequence, &roster->running, link) {
        if (has_prompt_to_read(sequence) && !(best && roster_is_more_urgent(best, sequence)))
            best = sequence;
    }
    return best;
}

static bool has_urgent_prompt(const Roster *roster) {
    const Sequence *first = first_prompt(roster);
    return first && roster_is_more_urgent(most_urgent(roster), first);
}

static void add_urgent_prompts(Roster *roster, Chunks *step, int most_rows) {
    const Sequence *first = first_prompt(roster);
    int kept_for_first = MIN((most_rows - step->count.rows) / 2, sequence_unread(first));
    most_rows -= kept_for_first;
    for (;;) {
        Sequence *sequence = most_urgent(roster);
        if (!can_join(roster, step, sequence, most_rows) || !roster_is_more_urgent(sequence, first) ||
            !add_prompt(roster, step, sequence, most_rows))
            return;
    }
}

/* One whose constraint lags holds up none of those behind it. */
static Sequence *first_ready_to_start(const Roster *roster) {
    Sequence *sequence = TAILQ_FIRST(&roster->waiting);
    while (sequence && sequence->lag > 0)
        sequence = TAILQ_NEXT(sequence, link);
    return sequence;
}

static void add_prompts_in_order(Roster *roster, Chunks *step, int most_rows) {
    Sequence *sequence;
    TAILQ_FOREACH(sequence, &roster->running, link) {
        if (has_prompt_to_read(sequence) && !chunks_find(step, sequence) &&
            can_join(roster, step, sequence, most_rows) && !add_prompt(roster, step, sequence, most_rows))
            return;
    }
    while (can_join(roster, step, sequence = first_ready_to_start(roster), most_rows) &&
           add_prompt(roster, step, sequence, most_rows))
        continue;
}

bool filling_fill(const Pace *pace, Roster *roster, Chunks *step) {
    Sequence *sequence;
    TAILQ_FOREACH(sequence, &roster->running, link) {
        sequence_advance_window(sequence);
    }
    /* Decoding requests are spread among the steps in flight. */
    int decoding = roster_count_decoding(roster), most_rows = roster->limits.max_batch_tokens;
    if (!add_decodes(roster, step, MIN(CEIL_DIV(decoding, pace->stages), most_rows)))
        return true;
    int decodes = step->count.rows, prompt_rows = rows_to_fill_pipeline(pace, roster);
    bool has_urgent = has_urgent_prompt(roster);
    if (decoding > 0 || has_urgent)
        prompt_rows = MIN(prompt_rows, rows_within_gap(pace) - decodes);
    most_rows = MIN(decodes + MAX(prompt_rows, LEAST_CHUNK), most_rows);
    if (has_urgent)
        add_urgent_prompts(roster, step, most_rows);
    add_prompts_in_order(roster, step, most_rows);
    return step->count.rows > decodes;
}
