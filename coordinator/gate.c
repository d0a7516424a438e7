#include "coordinator/gate.h"

#include "common/clock.h"
#include "common/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ZAP_URL "inproc://zeromq.zap.01"
#define ZAP_DOMAIN "llm-cluster"

enum { QUESTIONS_PER_TURN = 256, SECONDS_BETWEEN_LOGS = 1 };

/* The frames of a question. */
enum { VERSION, REQUEST_ID, DOMAIN, ADDRESS, ROUTING_ID, MECHANISM, CREDENTIALS, FRAME_COUNT };

bool gate_open(Gate *gate, void *context, Error *err) {
    gate->socket = wire_socket(context, ZMQ_REP, err);
    return gate->socket && (zmq_bind(gate->socket, ZAP_URL) == 0 || wire_system_error(err));
}

void gate_close(Gate *gate) {
    if (gate->socket)
        zmq_close(gate->socket);
    keys_free_server(&gate->keys);
}

bool gate_guard(const Gate *gate, void *socket, Error *err) {
    return (zmq_setsockopt(socket, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int)) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, &gate->keys.secret, sizeof(Key)) == 0 &&
            zmq_setsockopt(socket, ZMQ_ZAP_DOMAIN, ZAP_DOMAIN, strlen(ZAP_DOMAIN)) == 0) ||
           wire_system_error(err);
}

static bool receive_question(void *socket, zmq_msg_t frames[FRAME_COUNT]) {
    for (int i = 0;; i = MIN(i + 1, CREDENTIALS)) {
        if (zmq_msg_recv(&frames[i], socket, ZMQ_DONTWAIT) < 0)
            return false;
        if (!zmq_msg_more(&frames[i]))
            return true;
    }
}

static Role judge(Gate *gate, zmq_msg_t frames[FRAME_COUNT]) {
    zmq_msg_t *key = &frames[CREDENTIALS], *address = &frames[ADDRESS];
    Role role = zmq_msg_size(key) == sizeof(Key) ? keys_role(&gate->keys, zmq_msg_data(key)) : 0;
    if (!role && clock_seconds() >= gate->next_log) {
        gate->next_log = clock_seconds() + SECONDS_BETWEEN_LOGS;
        log_line("refused a key that is not listed, from %.*s", (int)zmq_msg_size(address),
                 (const char *)zmq_msg_data(address));
    }
    return role;
}

/* ZeroMQ marks each of the peer's frames with the user's id, for which we give the role and the key's name.
 */
static void send_answer(void *socket, zmq_msg_t frames[FRAME_COUNT], Role role, const ServerKeys *keys) {
    char user[sizeof "0 " + KEY_NAME_BYTES];
    snprintf(user, sizeof user, "%c %s", '0' + role,
             role ? keys_name(keys, zmq_msg_data(&frames[CREDENTIALS])) : "");
    zmq_msg_send(&frames[VERSION], socket, ZMQ_SNDMORE);
    zmq_msg_send(&frames[REQUEST_ID], socket, ZMQ_SNDMORE);
    zmq_send(socket, role ? "200" : "400", 3, ZMQ_SNDMORE);
    zmq_send(socket, "", 0, ZMQ_SNDMORE); /* the status's text */
    zmq_send(socket, user, strlen(user), ZMQ_SNDMORE);
    zmq_send(socket, "", 0, 0); /* metadata */
}

void gate_answer(Gate *gate) {
    bool asked = gate->socket != NULL;
    for (int turn = 0; asked && turn < QUESTIONS_PER_TURN; turn++) {
        zmq_msg_t frames[FRAME_COUNT];
        for (int i = 0; i < FRAME_COUNT; i++)
            zmq_msg_init(&frames[i]);
        asked = receive_question(gate->socket, frames);
        if (asked)
            send_answer(gate->socket, frames, judge(gate, frames), &gate->keys);
        for (int i = 0; i < FRAME_COUNT; i++)
            zmq_msg_close(&frames[i]);
    }
}

Role gate_role(const zmq_msg_t *frame) {
    const char *user = zmq_msg_gets(frame, "User-Id");
    return user ? (Role)(strtoul(user, NULL, 10) & (ROLE_ANY | ROLE_ADMIN)) : 0;
}

const char *gate_key_name(const zmq_msg_t *frame) {
    const char *user = zmq_msg_gets(frame, "User-Id"), *space = user ? strchr(user, ' ') : NULL;
    return space ? space + 1 : "";
}
