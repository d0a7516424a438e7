/* Who waits and who runs, and the pools that they draw on.
 *
 * Requests wait in order of priority, and then of turn. Each of a client's requests has the turn after that
 * of its last, and a client with none starts at the turn that is being served. So clients take places in
 * rotation, however many requests each has sent. Once a request that overtook others has started, the turn is
 * closed and newcomers join the next, or they could prolong it for ever.
 *
 * When pages run out, the last of those that run gives up its own, and is computed again later. */
#pragma once

#include "engine/sequence.h"

typedef struct {
    Limits limits;
    SequenceList waiting;
    SequenceList running; /* by priority, and then oldest first */
    int running_count;
    uint64_t turn; /* that is being served */
    bool is_turn_closed;
    Pages *pages;
    Pages *window_pool; /* NULL if the limits have none */
    Pages *slot_pool;   /* likewise */
} Roster;

/* The roster must not move. Close it even on failure. */
bool roster_open(Roster *roster, const Limits *limits, Error *err);
void roster_close(Roster *roster);

/* Takes over a new sequence, which then waits. */
void roster_add(Roster *roster, Sequence *sequence);

/* NULL if no such request waits or runs, or if it has ended. */
Sequence *roster_find(const Roster *roster, uint64_t id);

int roster_count_decoding(const Roster *roster);

/* Ends a sequence. One that runs keeps its pages until its last step has returned, so call this again then.
 */
void roster_end(Roster *roster, Sequence *sequence);

/* Starts a waiting sequence after any cached prefix, if there is room. */
bool roster_admit(Roster *roster, Sequence *sequence);

/* The waiting sequence that is most urgent, among those that could start without taking the place or the
 * pages of any before it. NULL if there is none. */
Sequence *roster_most_urgent_waiting(const Roster *roster);

/* Whether a prompt should be read before another: it has a lower priority, or the same and less left to read.
 */
bool roster_is_more_urgent(const Sequence *sequence, const Sequence *other);

/* Preempts later sequences until this one has its pages, and windowed ones for at least a token. False if it
 * must wait for a step in flight, or is itself the last. */
bool roster_make_room(Roster *roster, Sequence *sequence);

/* How many more guesses a sequence can have with what nobody else is about to need. */
int roster_room_for_guesses(const Roster *roster, const Sequence *sequence);
