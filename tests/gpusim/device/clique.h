/* The ranks of one NCCL communicator, and the messages between them. A send ends only once it is received. */
#pragma once

#include "tests/gpusim/report.h"

#include <stdatomic.h>

typedef struct Clique Clique;

typedef enum { MEMBER_FINE, MEMBER_LOST_PEER, MEMBER_ABORTED } MemberState;

/* One rank's side. */
typedef struct {
    Clique *clique;
    int rank, size;
    _Atomic MemberState state;
} Member;

typedef enum { MUSTER_WAITING, MUSTER_COMPLETE, MUSTER_SHARED_GPU } Muster;

/* What both ends of a message must agree on, in words: "ncclAllReduce (sum) of 8 x float32". */
typedef struct {
    char text[80];
} Label;

typedef struct {
    int peer;
    bool sends;
    Label label;
    uint8_t *bytes;
    size_t size;
    Call call;
    size_t pieces_moved; /* starts at 0 */
    bool done;
} Message;

/* A number that no other clique on the machine has. */
unsigned clique_reserve(void);

/* Two ranks may be on one GPU only if NCCL_HOSTID makes them seem to be on different hosts. */
void clique_join(Member *member, unsigned number, int gpu);

/* Whether all ranks have joined. Waits a moment if they have not. */
Muster clique_muster(const Member *member);

/* Moves all the messages together, and in order for each peer and direction. False if the rank leaves
 * first. Reports labels that differ, and ranks that wait for each other. */
bool clique_exchange(Member *member, Message *messages, size_t count);

/* To its peers the rank is now as good as dead. Its own exchanges give up. */
void clique_leave(Member *member);
