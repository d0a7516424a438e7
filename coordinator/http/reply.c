#include "coordinator/http/reply.h"

#include "common/clock.h"

#define STREAM_BLOCK_BYTES (16 * KIB)

static ssize_t read_stream(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    Exchange *exchange = context;
    exchange->owner->was_called = true;
    if (exchange->stage == STAGE_ABANDONED)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    ByteBuffer *events = &exchange->answer.out.buffer;
    size_t size = MIN(exchange_count_unsent(exchange), room);
    if (size == 0 && exchange->answer.state != ANSWER_RUNNING)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0) {
        exchange_suspend(exchange);
        return 0;
    }
    memcpy(out, events->data + exchange->sent, size);
    exchange->sent += size;
    exchange->last_read = clock_seconds();
    if (exchange->sent >= exchange_count_unsent(exchange)) {
        events->size -= exchange->sent;
        memmove(events->data, events->data + exchange->sent, events->size);
        exchange->sent = 0;
        exchange_count_bytes(exchange);
    }
    return (ssize_t)size;
}

static struct MHD_Response *make_stream(Exchange *exchange) {
    exchange->last_read = clock_seconds();
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, exchange, NULL);
    if (response) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream");
        MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
        MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    }
    return response;
}

static struct MHD_Response *make_whole(Exchange *exchange, const char *content_type) {
    Writer *out = &exchange->answer.out;
    struct MHD_Response *response =
        out->failed
            ? NULL
            : MHD_create_response_from_buffer(out->buffer.size, out->buffer.data, MHD_RESPMEM_MUST_FREE);
    if (!response)
        return NULL;
    exchange->handed_over = out->buffer.size;
    *out = (Writer){0};
    exchange_unwatch(exchange); /* it is never suspended again */
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            content_type ? content_type : "application/json");
    return response;
}

static struct MHD_Response *make_refusal(Exchange *exchange, const char *path) {
    Answer *answer = &exchange->answer;
    writer_free(&answer->out);
    problem_write(&answer->problem, exchange->api, &answer->out);
    struct MHD_Response *response = make_whole(exchange, NULL);
    if (!response)
        return NULL;
    if (answer->problem.kind == PROBLEM_BAD_KEY)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    else if (answer->problem.kind == PROBLEM_BAD_METHOD)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, route_methods(path));
    else if (answer->problem.kind == PROBLEM_OVERLOADED || answer->problem.kind == PROBLEM_UNAVAILABLE)
        MHD_add_response_header(response, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    return response;
}

enum MHD_Result reply_start(Exchange *exchange, const char *path) {
    const Answer *answer = &exchange->answer;
    bool failed = answer->state == ANSWER_FAILED;
    struct MHD_Response *response = failed ? make_refusal(exchange, path)
                                    : answer->query.stream
                                        ? make_stream(exchange)
                                        : make_whole(exchange, exchange->route->content_type);
    if (!response)
        return MHD_NO;
    if (answer->query.ignored.list[0])
        MHD_add_response_header(response, IGNORED_HEADER, answer->query.ignored.list);
    if (exchange->route->policy)
        MHD_add_response_header(response, "Content-Security-Policy", exchange->route->policy);
    MHD_add_response_header(response, REQUEST_ID_HEADER, exchange->id.text);
    exchange->stage = STAGE_REPLYING;
    exchange_count_bytes(exchange);
    unsigned status = failed ? problem_status(&answer->problem, exchange->api) : MHD_HTTP_OK;
    exchange->status = status;
    route_count_reply(&exchange->owner->site, exchange->route, status);
    enum MHD_Result result = MHD_queue_response(exchange->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

bool reply_is_ready(const Exchange *exchange) {
    const Answer *answer = &exchange->answer;
    return answer->state != ANSWER_RUNNING || exchange_count_unsent(exchange) > 0;
}

void reply_end_with_problem(Exchange *exchange) {
    if (exchange->answer.out.failed)
        exchange_abandon(exchange);
    else
        answer_write_failure(&exchange->answer);
}

void reply_drop_unread(Exchange *exchange) {
    Answer *answer = &exchange->answer;
    Writer unread = answer->out;
    answer->out = (Writer){0};
    Span rest = span_slice(buffer_span(&unread.buffer), exchange->sent, unread.buffer.size);
    const char *end = memmem(rest.data, rest.size, "\n\n", 2);
    writer_span(&answer->out, span_slice(rest, 0, end ? (size_t)(end - rest.data) + 2 : 0));
    writer_free(&unread);
    exchange->sent = 0;
}
