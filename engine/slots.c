#include "engine/slots.h"

#include <string.h>

enum {
    /* The next turn may lack this many of a prompt's or an answer's last tokens: an opening "<think>\n", a
     * stop string, or white space. */
    DOUBTFUL_TOKENS = 8,
    LEAST_FORK_PAGES = 2, /* that a snapshot at a fork must save to be worth a slot */
};

static int page_border_before(int position) {
    return MAX(position, 0) / PAGE_TOKENS * PAGE_TOKENS;
}

/* Whether one of the chunk's rows ends at this position. */
static bool is_reached_in(Range positions, int position) {
    return range_has(positions, position - 1);
}

static bool is_saved_in(Range positions, const Snapshot *snapshot) {
    return snapshot->ticket && is_reached_in(positions, snapshot->position);
}

Slots slots_empty(Pages *pool) {
    return (Slots){.pool = pool, .own = NO_SLOT, .newest = NO_SLOT, .answer = INT32_MAX};
}

void slots_share(Slots *slots, Prefix before, const int32_t *tokens) {
    slots->newest = pages_share(slots->pool, &before, tokens);
}

void slots_plan_snapshots(Slots *slots, int shared, int fork, int prompt_count) {
    int prompt_end = page_border_before(prompt_count - DOUBTFUL_TOKENS);
    slots->snapshots[SNAPSHOT_PROMPT].position = prompt_end;
    if (fork - shared >= LEAST_FORK_PAGES && fork * PAGE_TOKENS != prompt_end)
        slots->snapshots[SNAPSHOT_FORK].position = fork * PAGE_TOKENS;
    slots->answer = MAX(prompt_count, slots->snapshots[SNAPSHOT_FORK].position);
}

void slots_take_own(Slots *slots) {
    slots->own = pages_take(slots->pool);
}

static void take_snapshot(Slots *slots, Snapshot *snapshot, Range positions) {
    if (!is_reached_in(positions, snapshot->position) || pages_available(slots->pool) == 0)
        return;
    snapshot->slot = pages_take(slots->pool);
    snapshot->ticket = pages_set_aside(slots->pool, snapshot->slot);
}

static void forget(Slots *slots, Snapshot *snapshot) {
    pages_forget(slots->pool, snapshot->slot, snapshot->ticket);
    snapshot->ticket = 0;
}

/* Nobody knows where an answer will end, so each of its pages gets a snapshot that replaces the last. */
static void make_latest(Slots *slots, Snapshot snapshot) {
    slots->snapshots[SNAPSHOT_EARLIER] = slots->snapshots[SNAPSHOT_LATEST];
    slots->snapshots[SNAPSHOT_LATEST] = snapshot;
}

static void forget_earlier(Slots *slots, int inputs) {
    if (inputs >= slots->snapshots[SNAPSHOT_LATEST].position + DOUBTFUL_TOKENS)
        forget(slots, &slots->snapshots[SNAPSHOT_EARLIER]);
}

static void follow_answer(Slots *slots, Range positions, int inputs) {
    forget_earlier(slots, inputs);
    Snapshot next = {.position = page_border_before(inputs)};
    if (next.position > slots->answer)
        take_snapshot(slots, &next, positions);
    if (next.ticket)
        make_latest(slots, next);
}

void slots_schedule(Slots *slots, Range positions, int inputs) {
    take_snapshot(slots, &slots->snapshots[SNAPSHOT_PROMPT], positions);
    take_snapshot(slots, &slots->snapshots[SNAPSHOT_FORK], positions);
    follow_answer(slots, positions, inputs);
}

int32_t slots_fill_saves(const Slots *slots, Range positions, int guesses, int32_t *saves) {
    int earlier_guesses = slots->guess_count - guesses;
    memcpy(saves + positions.count, slots->guessed + earlier_guesses, (size_t)guesses * sizeof *saves);
    if (positions.count == 0)
        return earlier_guesses ? slots->guessed[earlier_guesses - 1] : slots->newest;
    saves[positions.count - 1] = slots->own;
    for (const Snapshot *snapshot = slots->snapshots; snapshot < slots->snapshots + SNAPSHOT_KINDS;
         snapshot++)
        if (is_saved_in(positions, snapshot))
            saves[snapshot->position - 1 - positions.begin] = snapshot->slot;
    return slots->newest;
}

static void leave_newest(Slots *slots) {
    if (slots->newest != NO_SLOT && slots->newest != slots->own)
        pages_release(slots->pool, slots->newest);
    slots->newest = slots->own;
}

void slots_advance(Slots *slots, Range positions) {
    leave_newest(slots);
    for (const Snapshot *snapshot = slots->snapshots; snapshot < slots->snapshots + SNAPSHOT_KINDS;
         snapshot++) {
        if (!is_saved_in(positions, snapshot))
            pages_renew(slots->pool, snapshot->slot, snapshot->ticket); /* to outlast a long answer */
        else if (snapshot->position == positions.begin + positions.count)
            slots->newest = snapshot->slot;
        else
            pages_release(slots->pool, snapshot->slot);
    }
}

void slots_guess(Slots *slots) {
    slots->guessed[slots->guess_count++] = pages_take(slots->pool);
}

/* The guess's slot takes the place of the one that its row would have saved to. */
void slots_confirm(Slots *slots, int position) {
    int32_t slot = slots->guessed[0];
    memmove(slots->guessed, slots->guessed + 1, (size_t)--slots->guess_count * sizeof slot);
    int seen = position + 1;
    leave_newest(slots);
    forget_earlier(slots, seen);
    if (seen % PAGE_TOKENS == 0 && seen > slots->answer) {
        make_latest(slots, (Snapshot){seen, slot, pages_set_aside(slots->pool, slot)});
    } else {
        pages_release(slots->pool, slots->own);
        slots->own = slots->newest = slot;
    }
    slots_advance(slots, (Range){position, 1});
}

void slots_drop_guesses(Slots *slots) {
    while (slots->guess_count > 0)
        pages_release(slots->pool, slots->guessed[--slots->guess_count]);
}

void slots_leave_own(Slots *slots, int position) {
    if (slots->newest == slots->own)
        make_latest(slots, (Snapshot){position, slots->own, pages_set_aside(slots->pool, slots->own)});
}

void slots_publish(Slots *slots, int place, Prefix before, const int32_t *tokens) {
    for (Snapshot *snapshot = slots->snapshots; snapshot < slots->snapshots + SNAPSHOT_KINDS; snapshot++) {
        if (snapshot->position != (place + 1) * PAGE_TOKENS ||
            !pages_is_set_aside(slots->pool, snapshot->slot, snapshot->ticket))
            continue;
        if (pages_name(slots->pool, before, tokens) == PREFIX_EMPTY)
            pages_publish(slots->pool, snapshot->slot, &(Prefix){before}, tokens);
        else
            forget(slots, snapshot); /* Another sequence has left the same. */
    }
}

void slots_release(Slots *slots, int published) {
    slots_drop_guesses(slots);
    leave_newest(slots);
    if (slots->own != NO_SLOT)
        pages_release(slots->pool, slots->own);
    for (Snapshot *snapshot = slots->snapshots; snapshot < slots->snapshots + SNAPSHOT_KINDS; snapshot++)
        if (snapshot->position > published * PAGE_TOKENS)
            forget(slots, snapshot);
    *slots = slots_empty(slots->pool);
}
