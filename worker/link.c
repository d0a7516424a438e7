#include "worker/link.h"

#include "proto/convert.h"
#include "worker/link_relay.h"

#include <stdlib.h>

enum { BATCH_EVENTS = 1024 }; /* a longer batch goes as several messages */

/* An event and all that it points to. */
typedef struct {
    Wire__Event event;
    union {
        struct {
            Wire__Token token;
            int32_t top_ids[MAX_TOP_LOGPROBS];
            float top_logprobs[MAX_TOP_LOGPROBS];
        };
        struct {
            Wire__Failure failure;
            Error error;
        };
        Wire__Done done;
    };
} Slot;

struct Link {
    Relay *relay;
    Wire__Message *received;            /* holds the last command's tokens */
    TokenBias biases[MAX_TOKEN_BIASES]; /* and these are its biases */
    Error fault;                        /* why events were lost, if any were */
    size_t event_count;
    Wire__Event *events[BATCH_EVENTS];
    Slot slots[BATCH_EVENTS];
};

Link *link_open(const Settings *settings, const LinkReplica *replica, Error *err) {
    Link *link = calloc(1, sizeof *link);
    if (!link) {
        error_no_memory(err);
        return NULL;
    }
    link->relay = relay_start(settings, replica, err);
    if (link->relay)
        return link;
    free(link);
    return NULL;
}

void link_close(Link *link, const Error *failure) {
    if (!link)
        return;
    link_flush(link);
    relay_finish(link->relay, failure);
    wire_free(link->received);
    free(link);
}

void link_report_progress(Link *link, double share) {
    relay_set_progress(link->relay, share);
}

void link_report_ready(Link *link, uint64_t weights_digest) {
    relay_set_weights_digest(link->relay, weights_digest);
    relay_set_progress(link->relay, 1);
    relay_set_state(link->relay, WIRE__STATE__READY);
}

void link_report_draining(Link *link) {
    relay_set_state(link->relay, WIRE__STATE__DRAINING);
}

void link_report_tally(Link *link, Tally tally) {
    relay_set_tally(link->relay, tally);
}

/* ---- Commands ---- */

/* The engine checks the values. */
static Request read_request(const Wire__Assign *assign) {
    const Wire__Options *options = assign->options;
    return (Request){.id = assign->id,
                     .tokens = assign->tokens,
                     .token_count = (int)assign->n_tokens,
                     .prompt_count = (int)MIN(assign->prompt_count, assign->n_tokens),
                     .max_tokens = options->max_tokens,
                     .sampling = convert_sampling(options),
                     .top_logprobs = options->top_logprobs,
                     .prompt_logprobs = options->prompt_logprobs,
                     .ignore_eos = options->ignore_eos,
                     .no_cache = options->no_cache,
                     .cache_space = assign->cache_space,
                     .min_tokens = options->min_tokens,
                     .stop_tokens = assign->stop_token_ids,
                     .stop_token_count = (int)assign->n_stop_token_ids,
                     .priority = options->priority,
                     .client = assign->client};
}

static bool read_assign(Link *link, const Wire__Assign *assign, LinkCommand *command) {
    const Wire__Biases *biases = assign->biases;
    if (biases && (biases->n_ids != biases->n_amounts || biases->n_ids > MAX_TOKEN_BIASES))
        return error_runtime(&command->error, "the coordinator sent a request with malformed biases");
    command->request = read_request(assign);
    command->request.biases = link->biases;
    for (size_t i = 0; biases && i < biases->n_ids; i++)
        link->biases[command->request.bias_count++] = (TokenBias){biases->ids[i], biases->amounts[i]};
    command->grammar = (Span){(const char *)assign->grammar.data, assign->grammar.len};
    return true;
}

static LinkCommandKind read_command(Link *link, LinkCommand *command) {
    const Wire__Message *message = link->received;
    switch (message->body_case) {
    case WIRE__MESSAGE__BODY_ASSIGN:
        return read_assign(link, message->assign, command) ? LINK_SUBMIT : LINK_FAILED;
    case WIRE__MESSAGE__BODY_CANCEL: command->request.id = message->cancel->id; return LINK_CANCEL;
    case WIRE__MESSAGE__BODY_REJOIN: return LINK_CANCEL_ALL;
    case WIRE__MESSAGE__BODY_STOP: return LINK_STOP;
    case WIRE__MESSAGE__BODY_REFUSAL: command->error = convert_failure(message->refusal); return LINK_FAILED;
    default: return LINK_NOTHING;
    }
}

void link_receive(Link *link, int timeout_ms, LinkCommand *command) {
    wire_free(link->received);
    link->received = NULL;
    *command = (LinkCommand){.kind = LINK_NOTHING};
    if (link->fault.kind != ERROR_NONE) {
        *command = (LinkCommand){.kind = LINK_FAILED, .error = link->fault};
        return;
    }
    zmq_pollitem_t item = {.socket = relay_socket(link->relay), .events = ZMQ_POLLIN};
    zmq_msg_t frame;
    if (zmq_poll(&item, 1, timeout_ms) <= 0 || !wire_receive_frame(item.socket, &frame))
        return;
    link->received = wire_decode(&frame, &command->error);
    zmq_msg_close(&frame);
    command->kind = link->received ? read_command(link, command) : LINK_FAILED;
}

/* ---- Events ---- */

static Wire__Token *store_token(Slot *slot, const RequestEvent *event) {
    Wire__Token *token = &slot->token;
    wire__token__init(token);
    token->position = event->position;
    token->id = event->token.token;
    token->logprob = event->token.logprob;
    token->n_top_ids = token->n_top_logprobs = (size_t)MIN(event->top_count, MAX_TOP_LOGPROBS);
    token->top_ids = slot->top_ids;
    token->top_logprobs = slot->top_logprobs;
    for (size_t i = 0; i < token->n_top_ids; i++) {
        slot->top_ids[i] = event->top[i].token;
        slot->top_logprobs[i] = event->top[i].logprob;
    }
    return token;
}

static void store_event(Slot *slot, const RequestEvent *event) {
    Wire__Event *out = &slot->event;
    wire__event__init(out);
    out->id = event->id;
    out->has_cached_tokens = event->cached_tokens > 0;
    out->cached_tokens = event->cached_tokens;
    switch (event->kind) {
    case EVENT_PROMPT_TOKEN:
        out->kind_case = WIRE__EVENT__KIND_PROMPT_TOKEN;
        out->prompt_token = store_token(slot, event);
        break;
    case EVENT_TOKEN:
        out->kind_case = WIRE__EVENT__KIND_TOKEN;
        out->token = store_token(slot, event);
        break;
    case EVENT_LENGTH:
    case EVENT_EOS:
        wire__done__init(&slot->done);
        slot->done.finish = event->kind == EVENT_EOS ? WIRE__FINISH__EOS_TOKEN : WIRE__FINISH__LENGTH;
        out->kind_case = WIRE__EVENT__KIND_DONE;
        out->done = &slot->done;
        break;
    case EVENT_FAILED:
        slot->error = *event->error;
        slot->failure = convert_error(&slot->error);
        out->kind_case = WIRE__EVENT__KIND_FAILED;
        out->failed = &slot->failure;
        break;
    }
}

void link_report_event(Link *link, const RequestEvent *event) {
    /* A token leaves room for the end that may follow. Were only that lost, a replay would go on past it. */
    if (link->event_count + (event->kind == EVENT_TOKEN) >= BATCH_EVENTS)
        link_flush(link);
    Slot *slot = &link->slots[link->event_count];
    store_event(slot, event);
    link->events[link->event_count++] = &slot->event;
}

void link_flush(Link *link) {
    if (link->event_count == 0)
        return;
    Wire__Events events = WIRE__EVENTS__INIT;
    events.n_events = link->event_count;
    events.events = link->events;
    wire_send(relay_socket(link->relay), WIRE_MESSAGE(EVENTS, events, &events), &link->fault);
    link->event_count = 0;
}
