#include "coordinator/admin.h"

#include "common/log.h"
#include "proto/convert.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { FIRST_BRIEFING_MS = 2000, MESSAGES_PER_TURN = 64 };

bool admin_open(Admin *admin, Listener *listener, Director *direct, void *context, Error *err) {
    *admin = (Admin){.listener = listener, .direct = direct, .context = context};
    const char *given = getenv(DESK_VARIABLE);
    if (!given)
        return true;
    DeskName name;
    snprintf(name.text, sizeof name.text, "%s", given);
    admin->line = desk_visit(&name);
    admin->has_line = admin->line >= 0;
    if (!admin->has_line || desk_peer(admin->line) != geteuid())
        return error_runtime(err, "the `llm-cluster serve` that started this coordinator cannot be reached");
    if (!desk_send(admin->line, WIRE_EMPTY(HELLO, hello), err))
        return false;
    if (getenv(DESK_AWAITED_VARIABLE))
        poll(&(struct pollfd){.fd = admin->line, .events = POLLIN}, 1, FIRST_BRIEFING_MS);
    admin_advance(admin);
    return true;
}

void admin_close(Admin *admin) {
    if (admin->has_line)
        close(admin->line);
    admin->has_line = false;
}

int admin_descriptor(const Admin *admin) {
    return admin->has_line ? admin->line : -1;
}

/* If the address cannot be had, the replicas that were meant for it never join, and `serve` undoes its
 * change. */
static void take_briefing(Admin *admin, const Wire__Briefing *briefing) {
    Error err;
    if (*briefing->replica_address &&
        !listener_admit_replicas(admin->listener, briefing->replica_address, briefing->keys, &err))
        log_failure(&err);
    Wire__Id serial = WIRE__ID__INIT;
    serial.id = briefing->serial;
    if (!admin->direct(admin->context, briefing->directive, &err) ||
        !desk_send(admin->line, WIRE_MESSAGE(BRIEFED, briefed, &serial), &err))
        log_failure(&err);
}

static void pass_down(Admin *admin, Wire__Headway *headway) {
    Peer sender = headway->sender;
    headway->has_sender = false;
    listener_send(admin->listener, sender, WIRE_MESSAGE(HEADWAY, headway, headway));
}

void admin_advance(Admin *admin) {
    for (int turn = 0; admin->has_line && turn < MESSAGES_PER_TURN; turn++) {
        bool is_over;
        Wire__Message *message = desk_receive(admin->line, &is_over);
        if (is_over)
            admin_close(admin);
        if (!message)
            return;
        if (message->body_case == WIRE__MESSAGE__BODY_BRIEFING)
            take_briefing(admin, message->briefing);
        else if (message->body_case == WIRE__MESSAGE__BODY_HEADWAY)
            pass_down(admin, message->headway);
        wire_free(message);
    }
}

/* An order that finds the line full is dropped, and its sender repeats it. */
static bool pass_up(Admin *admin, Peer sender, Role role, Wire__Order *order, Error *err) {
    if (!admin->has_line)
        return error_input(err,
                           "this coordinator has no `llm-cluster serve` behind it, so nothing can start or "
                           "stop replicas for it. Start and stop them with mpirun");
    if (!(role & ROLE_ADMIN))
        return error_input(err,
                           "only the user who runs `serve`, on its host and with no --key-file, or an admin "
                           "key may change the cluster. `llm-cluster keygen FOLDER --admin NAME` makes one");
    order->has_sender = true;
    order->sender = sender;
    return desk_send(admin->line, WIRE_MESSAGE(ORDER, order, order), err) || err->kind != ERROR_INPUT;
}

void admin_take_order(Admin *admin, Peer sender, Role role, Wire__Order *order) {
    Error refusal;
    if (pass_up(admin, sender, role, order, &refusal))
        return;
    Wire__Failure failure = convert_error(&refusal);
    Wire__Headway headway = WIRE__HEADWAY__INIT;
    headway.id = order->id;
    headway.failure = &failure;
    listener_send(admin->listener, sender, WIRE_MESSAGE(HEADWAY, headway, &headway));
}
