/* Answers ZeroMQ's question (ZAP) of whether a key may connect. With no one to ask, CURVE lets any key in. */
#pragma once

#include "proto/keys.h"
#include "proto/wire.h"

typedef struct {
    void *socket; /* poll it, and call gate_answer */
    ServerKeys keys;
    double next_log; /* refusals must not flood the log */
} Gate;

/* `keys` is already loaded. Call gate_close even on failure. */
bool gate_open(Gate *gate, void *context, Error *err);
void gate_close(Gate *gate);

/* Makes the addresses that `socket` binds from now on encrypted, and subject to the gate. */
bool gate_guard(const Gate *gate, void *socket, Error *err);

/* Never waits. */
void gate_answer(Gate *gate);

/* What the gate granted a frame's sender. For a frame that did not pass through it, this is 0 or the sender's
 * own word. */
Role gate_role(const zmq_msg_t *frame);

/* The name of the key with which it passed, or empty. It lasts as long as the frame. */
const char *gate_key_name(const zmq_msg_t *frame);
