#include "engine/slots.h"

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
static void follow_answer(Slots *slots, Range positions, int inputs) {
    Snapshot *latest = &slots->snapshots[SNAPSHOT_LATEST], *earlier = &slots->snapshots[SNAPSHOT_EARLIER];
    if (inputs >= latest->position + DOUBTFUL_TOKENS)
        forget(slots, earlier);
    Snapshot next = {.position = page_border_before(inputs)};
    if (next.position > slots->answer)
        take_snapshot(slots, &next, positions);
    if (next.ticket) {
        *earlier = *latest;
        *latest = next;
    }
}

void slots_schedule(Slots *slots, Range positions, int inputs) {
    take_snapshot(slots, &slots->snapshots[SNAPSHOT_PROMPT], positions);
    take_snapshot(slots, &slots->snapshots[SNAPSHOT_FORK], positions);
    follow_answer(slots, positions, inputs);
}

void slots_fill_saves(const Slots *slots, Range positions, int32_t *saves) {
    saves[positions.count - 1] = slots->own;
    for (const Snapshot *snapshot = slots->snapshots; snapshot < slots->snapshots + SNAPSHOT_KINDS;
         snapshot++)
        if (is_saved_in(positions, snapshot))
            saves[snapshot->position - 1 - positions.begin] = snapshot->slot;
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
    leave_newest(slots);
    if (slots->own != NO_SLOT)
        pages_release(slots->pool, slots->own);
    for (Snapshot *snapshot = slots->snapshots; snapshot < slots->snapshots + SNAPSHOT_KINDS; snapshot++)
        if (snapshot->position > published * PAGE_TOKENS)
            forget(slots, snapshot);
    *slots = slots_empty(slots->pool);
}
