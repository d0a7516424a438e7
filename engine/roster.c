#include "engine/roster.h"

bool roster_open(Roster *roster, const Limits *limits, Error *err) {
    *roster = (Roster){.limits = *limits};
    TAILQ_INIT(&roster->waiting);
    TAILQ_INIT(&roster->running);
    return (roster->pages = pages_create(limits->kv_pages, err)) &&
           (!limits->window_pages || (roster->window_pool = pages_create(limits->window_pages, err))) &&
           (!limits->state_slots || (roster->slot_pool = pages_create(limits->state_slots, err)));
}

static void free_list(const SequenceList *list) {
    for (Sequence *sequence = TAILQ_FIRST(list), *next; sequence; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        sequence_free(sequence);
    }
}

void roster_close(Roster *roster) {
    free_list(&roster->waiting);
    free_list(&roster->running);
    pages_free(roster->pages);
    pages_free(roster->window_pool);
    pages_free(roster->slot_pool);
}

/* ---- The order ---- */

/* Puts it after all that have a lower priority, and after those of its own whose turn is at most `turn`. */
static void insert(SequenceList *list, Sequence *sequence, uint64_t turn) {
    int priority = sequence->request.priority;
    Sequence *before = TAILQ_LAST(list, SequenceList);
    while (before &&
           (before->request.priority == priority ? before->turn > turn : before->request.priority > priority))
        before = TAILQ_PREV(before, SequenceList, link);
    if (before)
        TAILQ_INSERT_AFTER(list, before, sequence, link);
    else
        TAILQ_INSERT_HEAD(list, sequence, link);
}

/* The turn after that of the last request in the list which has the same client and priority; 0 if none has.
 */
static uint64_t turn_after(const SequenceList *list, const Request *request) {
    const Sequence *last = TAILQ_LAST(list, SequenceList);
    while (last && (last->request.client != request->client || last->request.priority != request->priority))
        last = TAILQ_PREV(last, SequenceList, link);
    return last ? last->turn + 1 : 0;
}

/* The turn of a client that has no other request. Turns that another priority has taken do not count. */
static uint64_t turn_to_join(const Roster *roster, int priority) {
    const Sequence *next = TAILQ_FIRST(&roster->waiting);
    while (next && (next->request.priority != priority || next->cached_tokens >= 0))
        next = TAILQ_NEXT(next, link);
    return (next ? MIN(roster->turn, next->turn) : roster->turn) + roster->is_turn_closed;
}

void roster_add(Roster *roster, Sequence *sequence) {
    int priority = sequence->request.priority;
    uint64_t after_waiting = turn_after(&roster->waiting, &sequence->request);
    uint64_t after_running = turn_after(&roster->running, &sequence->request);
    sequence->turn = MAX(turn_to_join(roster, priority), MAX(after_waiting, after_running));
    sequence_note_cached(sequence, roster->pages);
    insert(&roster->waiting, sequence, sequence->turn);
    const Sequence *next = TAILQ_NEXT(sequence, link);
    sequence->has_overtaken = next && next->request.priority == priority;
}

static void serve_turn(Roster *roster, const Sequence *sequence) {
    if (sequence->turn > roster->turn) {
        roster->turn = sequence->turn;
        roster->is_turn_closed = false;
    }
    roster->is_turn_closed |= sequence->has_overtaken;
}

Sequence *roster_find(const Roster *roster, uint64_t id) {
    const SequenceList *lists[] = {&roster->running, &roster->waiting};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (Sequence *sequence = TAILQ_FIRST(lists[i]); sequence; sequence = TAILQ_NEXT(sequence, link))
            if (sequence->request.id == id && !sequence->ended)
                return sequence;
    return NULL;
}

int roster_count_decoding(const Roster *roster) {
    int decoding = 0;
    const Sequence *sequence;
    TAILQ_FOREACH(sequence, &roster->running, link) {
        decoding += sequence_is_decoding(sequence);
    }
    return decoding;
}

bool roster_is_more_urgent(const Sequence *sequence, const Sequence *other) {
    if (sequence->request.priority != other->request.priority)
        return sequence->request.priority < other->request.priority;
    return sequence_unread(sequence) < sequence_unread(other);
}

Sequence *roster_most_urgent_waiting(const Roster *roster) {
    int places = roster->limits.max_requests - roster->running_count;
    int pages = pages_available(roster->pages) - roster->running_count;
    Sequence *best = NULL;
    for (Sequence *next = TAILQ_FIRST(&roster->waiting); next && places-- > 0;
         next = TAILQ_NEXT(next, link)) {
        pages -= CEIL_DIV(sequence_unread(next), PAGE_TOKENS) + 1;
        if (pages < 0)
            break;
        if (!best || roster_is_more_urgent(next, best))
            best = next;
    }
    return best;
}

/* ---- Starting and stopping ---- */

/* A page is kept back for each running sequence, so that a newcomer is not preempted at once. It takes its
 * windowed pages chunk by chunk, but starts only when the most that it will hold for its prompt are
 * available. */
static bool has_room_to_start(const Roster *roster, const Sequence *sequence) {
    int lacking = sequence_pages_lacking(sequence), kept_back = roster->running_count;
    if (lacking + kept_back > pages_available(roster->pages))
        return false;
    /* Steps hold snapshots only for a moment, so this is a short wait. */
    if (roster->slot_pool && pages_available(roster->slot_pool) == 0)
        return false;
    if (!roster->window_pool)
        return true;
    int held = sequence->window.end - sequence->window.first;
    int windowed = MIN(lacking, window_pages_for_one(&roster->limits) - held);
    return windowed + kept_back <= pages_available(roster->window_pool);
}

bool roster_admit(Roster *roster, Sequence *sequence) {
    if (roster->running_count == roster->limits.max_requests)
        return false;
    sequence_share_pages(sequence, roster->pages);
    if (!has_room_to_start(roster, sequence)) {
        sequence_release_pages(sequence, roster->pages);
        return false;
    }
    if (sequence->cached_tokens < 0)
        sequence->cached_tokens = MIN(sequence->scheduled, sequence->request.prompt_count);
    if (sequence == TAILQ_FIRST(&roster->waiting))
        serve_turn(roster, sequence);
    TAILQ_REMOVE(&roster->waiting, sequence, link);
    insert(&roster->running, sequence, UINT64_MAX);
    roster->running_count++;
    sequence->is_running = true;
    if (roster->slot_pool)
        slots_take_own(&sequence->slots);
    sequence_take_pages(sequence, roster->pages);
    return true;
}

static void stop_running(Roster *roster, Sequence *sequence) {
    sequence_publish_unfinished(sequence, roster->pages);
    sequence_release_pages(sequence, roster->pages);
    TAILQ_REMOVE(&roster->running, sequence, link);
    roster->running_count--;
    sequence->is_running = false;
}

void roster_end(Roster *roster, Sequence *sequence) {
    sequence->ended = true;
    if (sequence->steps_in_flight > 0)
        return;
    if (sequence->is_running)
        stop_running(roster, sequence);
    else
        TAILQ_REMOVE(&roster->waiting, sequence, link);
    sequence_free(sequence);
}

bool roster_make_room(Roster *roster, Sequence *sequence) {
    while (sequence_pages_lacking(sequence) > pages_available(roster->pages) ||
           sequence_window_room(sequence) == 0) {
        Sequence *last = TAILQ_LAST(&roster->running, SequenceList);
        if (last == sequence || last->steps_in_flight > 0)
            return false;
        stop_running(roster, last);
        sequence_note_cached(last, roster->pages);
        insert(&roster->waiting, last, last->turn);
    }
    sequence_take_pages(sequence, roster->pages);
    return true;
}

/* ---- Guesses ---- */

/* The position up to which a sequence that holds pages up to `held` can reach, if a page is kept back for
 * each running sequence. */
static int spare_reach(const Roster *roster, const Pages *pool, int held) {
    return (held + MAX(pages_available(pool) - roster->running_count, 0)) * PAGE_TOKENS;
}

int roster_room_for_guesses(const Roster *roster, const Sequence *sequence) {
    /* Nothing follows from the last token, so that needs no row. */
    int reach = MIN(sequence->end - 1, sequence->count + MAX_GUESSES);
    reach = MIN(reach, spare_reach(roster, roster->pages, sequence->page_count));
    if (roster->window_pool)
        reach = MIN(reach, spare_reach(roster, roster->window_pool, sequence->window.end));
    int room = reach - sequence->scheduled;
    /* Each guess takes a slot, and with it perhaps a snapshot's room. The newer half of those stay. */
    if (roster->slot_pool)
        room = MIN(room, pages_available(roster->slot_pool) - roster->limits.state_slots / 2);
    return room;
}
