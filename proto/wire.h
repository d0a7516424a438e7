/* Framing. A message is one ZeroMQ frame: "LLM", a version byte, and a Message from llm.proto. */
#pragma once

#include "common/error.h"
#include "proto/llm.pb-c.h"

#include <zmq.h>

#define WIRE_VERSION 1

#define WIRE_MAX_MESSAGE_BYTES (160 * MIB) /* a Join holds a whole tokenizer */
#define WIRE_MAX_PROMPT_BYTES (16 * MIB)
#define WIRE_MAX_PROMPT_IDS (4 * MIB)
#define WIRE_MAX_STOPS 64
#define WIRE_MAX_STOP_IDS 1024
#define WIRE_MAX_SALT_BYTES 1024
#define WIRE_MAX_CONSTRAINT_BYTES (4 * MIB)

/* How a refusal for lack of room begins, in every version. A batch then sends the request again. */
#define WIRE_QUEUE_IS_FULL "the queue is full: "

/* The coordinator and replicas send heartbeats this often, and give each other up after --silence-timeout.
 * They count beats and not seconds, so that one's own stall is never blamed on the other. */
#define WIRE_BEAT_SECONDS 0.25

/* A pointer to a temporary Message: WIRE_MESSAGE(CANCEL, cancel, &id). */
#define WIRE_MESSAGE(CASE, field, body)                                            \
    (&(Wire__Message){.base = PROTOBUF_C_MESSAGE_INIT(&wire__message__descriptor), \
                      .body_case = WIRE__MESSAGE__BODY_##CASE,                     \
                      .field = (body)})
#define WIRE_EMPTY(CASE, field) WIRE_MESSAGE(CASE, field, &(Wire__Empty)WIRE__EMPTY__INIT)

/* The heartbeat that a client gets, and that answers a Join. */
#define WIRE_CLIENT_HEARTBEAT                                                      \
    (&(Wire__Message){.base = PROTOBUF_C_MESSAGE_INIT(&wire__message__descriptor), \
                      .has_takes_wishes = true,                                    \
                      .takes_wishes = true,                                        \
                      .body_case = WIRE__MESSAGE__BODY_HEARTBEAT,                  \
                      .heartbeat = &(Wire__Empty)WIRE__EMPTY__INIT})

/* On success the caller sends or closes `frame`. */
bool wire_encode(const Wire__Message *message, zmq_msg_t *frame, Error *err);

/* An error's words follow the sender's name: "speaks protocol version 2, but ...". The result has a body and
 * all its required fields, but their values are unchecked. Free it with wire_free. */
Wire__Message *wire_decode(zmq_msg_t *frame, Error *err);

/* Accepts NULL. */
void wire_free(Wire__Message *message);

/* Checks a request against the limits above. Reads only counts. */
bool wire_check_sizes(const Wire__Submit *submit, Error *err);

/* Encodes and sends without waiting. Not for a ROUTER socket. */
bool wire_send(void *socket, const Wire__Message *message, Error *err);

/* Sends without waiting, and closes `frame` either way. */
bool wire_send_frame(void *socket, zmq_msg_t *frame, Error *err);

/* Takes a message that has arrived, if there is one; the caller closes `frame`. A message of several frames
 * is not ours, and comes out empty. */
bool wire_receive_frame(void *socket, zmq_msg_t *frame);

/* A socket that takes frames up to our limit, notices dead hosts and does not linger. */
void *wire_socket(void *context, int type, Error *err);

/* For options whose value is an int that ZeroMQ is known to accept. */
void wire_set_option(void *socket, int option, int value);

/* Waits for the context's sockets, which must be closed, to finish lingering. Accepts NULL. */
void wire_end_context(void *context);

/* Sets `err` from errno, and is false. */
bool wire_system_error(Error *err);

/* A timeout for zmq_poll that ends at `deadline` on clock_seconds, which may have passed. */
long wire_milliseconds_until(double deadline);
