#include "cli/supervisor/reception.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MESSAGES_A_TURN = 64 };

static bool has_hung_up(int line) {
    struct pollfd watched = {.fd = line};
    return poll(&watched, 1, 0) > 0;
}

/* A stranger's line is closed unread; the command can tell why, since it sees who we are. So is that of a
 * command which gave up while we were starting. */
static void admit(Reception *reception) {
    for (int turn = 0, line; turn < MESSAGES_A_TURN && (line = desk_accept(reception->desk)) >= 0; turn++) {
        if (desk_peer(line) == geteuid() && !has_hung_up(line) && reception->line_count < MAX_VISITORS)
            reception->lines[reception->line_count++] = line;
        else
            close(line);
    }
}

static void answer(Reception *reception, int line, const Wire__Order *order) {
    Wire__Headway headway = WIRE__HEADWAY__INIT;
    reception->handle(reception->context, order, &headway);
    headway.id = order->id;
    headway.has_sender = order->has_sender;
    headway.sender = order->sender;
    Error ignored; /* the command asks again */
    desk_send(line, WIRE_MESSAGE(HEADWAY, headway, &headway), &ignored);
}

static void take(Reception *reception, int line, const Wire__Message *message) {
    if (message->body_case == WIRE__MESSAGE__BODY_ORDER) {
        answer(reception, line, message->order);
    } else if (message->body_case == WIRE__MESSAGE__BODY_HELLO) {
        reception->has_coordinator = true;
        reception->coordinator = line;
        reception->sent = reception->obeyed = 0;
    } else if (message->body_case == WIRE__MESSAGE__BODY_BRIEFED && line == reception->coordinator) {
        reception->obeyed = message->briefed->id;
    }
}

/* Returns whether the line is still open. */
static bool hear(Reception *reception, int line) {
    bool is_over = false;
    Wire__Message *message;
    for (int turn = 0; turn < MESSAGES_A_TURN && (message = desk_receive(line, &is_over)); turn++) {
        take(reception, line, message);
        wire_free(message);
    }
    if (!is_over)
        return true;
    reception->has_coordinator &= line != reception->coordinator;
    close(line);
    return false;
}

void reception_attend(Reception *reception, int ms) {
    struct pollfd watched[1 + MAX_VISITORS] = {{.fd = reception->desk, .events = POLLIN}};
    for (int i = 0; i < reception->line_count; i++)
        watched[1 + i] = (struct pollfd){.fd = reception->lines[i], .events = POLLIN};
    if (poll(watched, 1 + (nfds_t)reception->line_count, ms) <= 0)
        return;
    admit(reception);
    int kept = 0;
    for (int i = 0; i < reception->line_count; i++)
        if (hear(reception, reception->lines[i]))
            reception->lines[kept++] = reception->lines[i];
    reception->line_count = kept;
}

/* Short of memory, every briefing counts as new. */
static bool remember(Reception *reception, const Wire__Briefing *briefing) {
    Bytes last = reception->briefing, packed = {.size = wire__briefing__get_packed_size(briefing)};
    packed.data = malloc(packed.size);
    if (packed.data)
        wire__briefing__pack(briefing, (uint8_t *)packed.data);
    bool is_same =
        packed.data && last.data && last.size == packed.size && !memcmp(last.data, packed.data, last.size);
    free(last.data);
    reception->briefing = packed;
    return !is_same;
}

void reception_brief(Reception *reception, Wire__Briefing *briefing) {
    briefing->serial = 0;
    reception->serial += remember(reception, briefing);
    briefing->serial = reception->serial;
    Error ignored; /* it is sent again at the next call */
    if (reception->has_coordinator && reception->sent != reception->serial &&
        desk_send(reception->coordinator, WIRE_MESSAGE(BRIEFING, briefing, briefing), &ignored))
        reception->sent = reception->serial;
}

bool reception_is_obeyed(const Reception *reception) {
    return reception->has_coordinator && reception->obeyed == reception->serial;
}

void reception_close(Reception *reception) {
    for (int i = 0; i < reception->line_count; i++)
        close(reception->lines[i]);
    free(reception->briefing.data);
}
