/* Between the public structs and the protocol's. */
#pragma once

#include "client/session.h"
#include "common/tensor/sampling.h"

/* A Submit and what it points to, apart from the caller's own texts and ids. */
typedef struct {
    Wire__Submit submit;
    Wire__Options options;
    ProtobufCBinaryData stops[WIRE_MAX_STOPS];
    Wire__Wishes wishes;
    Wire__Biases biases;
} Submission;

/* Checks only what must be right for the request to be sent. The coordinator checks the rest. Call
 * submission_free, after a failure too. */
bool translate_request(const LlmRequest *request, uint64_t id, Submission *out, Error *err);
void submission_free(Submission *submission);

/* A part of translate_request. */
bool translate_wishes(const LlmRequest *request, Submission *out, Error *err);

/* An event and what it points to. */
typedef struct {
    LlmEvent event;
    LlmToken top[MAX_TOP_LOGPROBS];
    LlmError error;
} EventStore;

/* The event's text and pieces stay in `news`. */
void translate_event(const News *news, EventStore *out);

/* `out` may be NULL. */
void translate_error(const Error *err, LlmError *out);

/* Takes over `message`, which holds a Status, even on failure. */
LlmStatus *translate_status(Wire__Message *message, Error *err);
