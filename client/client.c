#include "client/translate.h"

#include "common/clock.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_SILENCE_MS = 2000 };

struct LlmClient {
    Session session;
    uint64_t last_id, last_question;
    size_t in_flight;
    News *current; /* what `store` points into */
    EventStore store;
};

const char *llm_version(void) {
    return LLM_VERSION;
}

/* A larger struct has fields that this library would have to ignore. */
static bool check_size(size_t size, size_t ours, const char *initializer, Error *err) {
    if (size == ours)
        return true;
    return error_input(err,
                       "a struct's size is %zu, but libllmclient " LLM_VERSION " expects %zu; start it from "
                       "%s, and use a library as new as the header",
                       size, ours, initializer);
}

static bool check_options(const LlmOptions *options, Error *err) {
    if (!check_size(options->size, sizeof *options, "LLM_OPTIONS_INIT", err))
        return false;
    if (options->connect_timeout_ms <= 0)
        return error_input(err, "connect_timeout_ms is %d; it must be above 0", options->connect_timeout_ms);
    if (options->silence_timeout_ms < LEAST_SILENCE_MS)
        return error_input(err, "silence_timeout_ms is %d; it must be %d or more",
                           options->silence_timeout_ms, LEAST_SILENCE_MS);
    return true;
}

static LlmClient *open_client(const char *address, const LlmOptions *options, Error *err) {
    Endpoint endpoint;
    if (!check_options(options, err) || !endpoint_parse(address, &endpoint, err))
        return NULL;
    LlmClient *client = calloc(1, sizeof *client);
    if (!client) {
        error_no_memory(err);
        return NULL;
    }
    if (session_init(&client->session, &endpoint, options, err) && session_greet(&client->session, err))
        return client;
    llm_close(client);
    return NULL;
}

LlmClient *llm_connect(const char *endpoint, const LlmOptions *options, LlmError *error) {
    static const LlmOptions DEFAULTS = LLM_OPTIONS_INIT;
    Error err = {0};
    LlmClient *client =
        open_client(endpoint ? endpoint : ENDPOINT_DEFAULT, options ? options : &DEFAULTS, &err);
    if (!client)
        translate_error(&err, error);
    return client;
}

void llm_close(LlmClient *client) {
    if (!client)
        return;
    session_close(&client->session);
    news_free(client->current);
    free(client);
}

/* A program that was built against version 0.1 has a request that ends with `messages`. */
static bool complete_request(const LlmRequest *given, LlmRequest *out, Error *err) {
    *out = (LlmRequest)LLM_REQUEST_INIT;
    if (given->size != offsetof(LlmRequest, stop_token_ids) &&
        !check_size(given->size, sizeof *out, "LLM_REQUEST_INIT", err))
        return false;
    memcpy(out, given, given->size);
    return true;
}

static bool send_request(LlmClient *client, const LlmRequest *request, Error *err) {
    Submission submission;
    bool ok = translate_request(request, client->last_id + 1, &submission, err) &&
              session_submit(&client->session, &submission.submit, request->user, err);
    submission_free(&submission);
    return ok;
}

static uint64_t count_sent(LlmClient *client) {
    client->in_flight++;
    return ++client->last_id;
}

uint64_t llm_submit(LlmClient *client, const LlmRequest *request, LlmError *error) {
    Error err;
    LlmRequest whole;
    if (!complete_request(request, &whole, &err) || !send_request(client, &whole, &err)) {
        translate_error(&err, error);
        return 0;
    }
    return count_sent(client);
}

static bool send_post(LlmClient *client, Wire__Post *post, void *user, Error *err) {
    if (post->body.len > WIRE_MAX_PROMPT_BYTES)
        return error_input(err, "the body has %zu bytes, far more than a coordinator takes; shorten it",
                           post->body.len);
    Wire__Options options = WIRE__OPTIONS__INIT;
    Wire__Submit submit = WIRE__SUBMIT__INIT;
    submit.id = client->last_id + 1;
    submit.options = &options;
    submit.post = post;
    return session_submit(&client->session, &submit, user, err);
}

uint64_t llm_post(LlmClient *client, const char *path, const char *body, size_t body_size, void *user,
                  LlmError *error) {
    Error err;
    Wire__Post post = WIRE__POST__INIT;
    post.path = (char *)path;
    post.body = (ProtobufCBinaryData){body_size, (uint8_t *)body};
    if (!send_post(client, &post, user, &err)) {
        translate_error(&err, error);
        return 0;
    }
    return count_sent(client);
}

void llm_cancel(LlmClient *client, uint64_t id) {
    session_cancel(&client->session, id);
}

size_t llm_in_flight(const LlmClient *client) {
    return client->in_flight;
}

const LlmEvent *llm_next(LlmClient *client, int timeout_ms) {
    news_free(client->current);
    double deadline = timeout_ms < 0 ? INFINITY : clock_seconds() + timeout_ms / 1000.0;
    client->current = session_next(&client->session, deadline);
    if (!client->current)
        return NULL;
    translate_event(client->current, &client->store);
    const LlmEvent *event = &client->store.event;
    if (event->kind == LLM_EVENT_DONE || event->kind == LLM_EVENT_FAILED)
        client->in_flight--;
    return event;
}

LlmStatus *llm_status(LlmClient *client, LlmError *error) {
    Error err;
    Wire__Message *answer = session_ask_status(&client->session, ++client->last_question, &err);
    LlmStatus *status = answer ? translate_status(answer, &err) : NULL;
    if (!status)
        translate_error(&err, error);
    return status;
}
