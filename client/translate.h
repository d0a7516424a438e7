/* Between the public structs and the protocol's. */
#pragma once

#include "client/session.h"
#include "common/tensor/sampling.h"

/* A Submit and what it points to, apart from the caller's prompt and stop strings. */
typedef struct {
    Wire__Submit submit;
    Wire__Options options;
    ProtobufCBinaryData stops[WIRE_MAX_STOPS];
} Submission;

/* Checks only what must be right for the request to be sent. The coordinator checks the rest. */
bool translate_request(const LlmRequest *request, uint64_t id, Submission *out, Error *err);

/* An event and what it points to. */
typedef struct {
    LlmEvent event;
    LlmToken top[MAX_TOP_LOGPROBS];
    LlmError error;
} EventStore;

/* The event's text stays in `news`. */
void translate_event(const News *news, EventStore *out);

/* `out` may be NULL. */
void translate_error(const Error *err, LlmError *out);

/* Takes over `message`, which holds a Status, even on failure. */
LlmStatus *translate_status(Wire__Message *message, Error *err);
