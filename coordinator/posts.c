#include "coordinator/posts.h"

#include "common/clock.h"
#include "coordinator/http/answer.h"
#include "coordinator/http/limits.h"
#include "coordinator/http/reading.h"

#include <math.h>
#include <stdlib.h>

#define LANE_CHECK_SECONDS 0.002

enum { STATUS_OK = 200 };

struct Post {
    Posts *owner;
    JobSink sink;
    Reading *reading; /* until its answer starts */
    bool is_on_lane, is_changed, is_cancelled;
    Answer answer;
    TAILQ_ENTRY(Post) link;
};

void posts_init(Posts *posts, Router *router) {
    *posts = (Posts){.router = router};
    TAILQ_INIT(&posts->changed);
}

void posts_close(Posts *posts) {
    lanes_free(posts->lanes);
    posts->lanes = NULL;
}

static void note_change(void *context) {
    Post *post = context;
    if (!post->is_changed)
        TAILQ_INSERT_TAIL(&post->owner->changed, post, link);
    post->is_changed = true;
}

static void forget_change(Post *post) {
    if (post->is_changed)
        TAILQ_REMOVE(&post->owner->changed, post, link);
    post->is_changed = false;
}

static void free_post(Post *post) {
    if (post->is_on_lane) {
        post->owner->unread_bytes -= post->reading->size;
        lanes_cancel(post->owner->lanes, &post->reading->task);
    } else if (post->reading) {
        reading_free(post->reading);
    }
    answer_close(&post->answer);
    forget_change(post);
    free(post);
}

/* ---- Starting ---- */

static bool check_message(const Wire__Post *message, QueryKind *kind, Problem *problem) {
    *kind = strcmp(message->path, "/v1/completions") == 0 ? QUERY_COMPLETION : QUERY_CHAT;
    if (*kind == QUERY_CHAT && strcmp(message->path, "/v1/chat/completions") != 0)
        return problem_set(problem, PROBLEM_NO_ROUTE, NULL,
                           "the path must be /v1/chat/completions or /v1/completions");
    return message->body.len <= HTTP_MAX_BODY_BYTES ||
           problem_set(problem, PROBLEM_TOO_LARGE, NULL, "the body is over the limit of %zu MiB; shorten it",
                       HTTP_MAX_BODY_BYTES / MIB);
}

static bool start_reading(Post *post, QueryKind kind, ProtobufCBinaryData text, Error *err) {
    Posts *posts = post->owner;
    ByteBuffer body = {0};
    if (!buffer_append(&body, text.len ? (Span){(const char *)text.data, text.len} : span_of(""), err))
        return false;
    post->reading = reading_create(kind, &body, post);
    free(body.data);
    if (!post->reading)
        return error_no_memory(err);
    if (reading_is_quick(post->reading)) {
        post->reading->task.run(&post->reading->task);
        note_change(post);
        return true;
    }
    if (posts->unread_bytes + text.len > HTTP_MAX_HELD_BYTES)
        return error_runtime(err, WIRE_QUEUE_IS_FULL "%zu MiB of bodies wait to be read; try again soon",
                             HTTP_MAX_HELD_BYTES / MIB);
    if (!posts->lanes && !(posts->lanes = lanes_create(err)))
        return false;
    lanes_add(posts->lanes, &post->reading->task, text.len);
    post->is_on_lane = true;
    posts->unread_bytes += text.len;
    return true;
}

Post *posts_start(Posts *posts, const Wire__Post *message, JobSink sink, Error *err) {
    Post *post = calloc(1, sizeof *post);
    if (!post) {
        error_no_memory(err);
        return NULL;
    }
    *post = (Post){
        .owner = posts, .sink = sink, .answer = {.sender = sink.client, .tally.arrived = clock_seconds()}};
    QueryKind kind;
    if (!check_message(message, &kind, &post->answer.problem)) {
        post->answer.state = ANSWER_FAILED;
        note_change(post);
    } else if (!start_reading(post, kind, message->body, err)) {
        free_post(post);
        return NULL;
    }
    return post;
}

static void start_answer(Post *post) {
    Answer *answer = &post->answer;
    Reading *reading = post->reading;
    bool ok = reading->ok;
    answer->query = reading->query;
    answer->problem = reading->problem;
    reading->query = (Query){0};
    reading_free(reading);
    post->reading = NULL;
    if (ok && answer->query.stream)
        ok = problem_invalid(&answer->problem, "stream", "a batch's answers come whole; remove stream");
    if (ok)
        answer_start(answer, post->owner->router, (AnswerWatcher){note_change, post});
    else
        answer->state = ANSWER_FAILED;
}

/* ---- Ending ---- */

static void end(Post *post, Wire__Done done, Span body) {
    Wire__Event event = WIRE__EVENT__INIT;
    event.kind_case = WIRE__EVENT__KIND_DONE;
    event.done = &done;
    event.has_text = true;
    event.text = (ProtobufCBinaryData){body.size, (uint8_t *)body.data};
    post->sink.deliver(post->sink.context, &event);
    free_post(post);
}

static void reply(Post *post) {
    Answer *answer = &post->answer;
    Wire__Done done = WIRE__DONE__INIT;
    done.finish = WIRE__FINISH__EOS_TOKEN;
    done.has_http_status = true;
    done.http_status = STATUS_OK;
    if (answer->state == ANSWER_FAILED) {
        done.http_status = (int32_t)problem_status(&answer->problem, API_OPENAI);
        writer_free(&answer->out);
        problem_write(&answer->problem, API_OPENAI, &answer->out);
    }
    end(post, done, buffer_span(&answer->out.buffer));
}

void posts_describe(const Post *post, AccessEntry *entry) {
    const Answer *answer = &post->answer;
    entry->tally = &answer->tally;
    if (answer->state == ANSWER_FAILED && !post->is_cancelled)
        entry->outcome = answer->problem.kind == PROBLEM_GENERATION ? OUTCOME_FAILED : OUTCOME_REFUSED;
}

void posts_cancel(Post *post) {
    post->is_cancelled = true;
    answer_abort(&post->answer); /* which completes the tally */
    Wire__Done done = WIRE__DONE__INIT;
    done.finish = WIRE__FINISH__CANCELLED;
    end(post, done, span_of(""));
}

void posts_advance(Posts *posts) {
    for (Task *task; posts->lanes && (task = lanes_take(posts->lanes));) {
        Post *post = ((Reading *)task)->owner;
        post->is_on_lane = false;
        posts->unread_bytes -= post->reading->size;
        note_change(post);
    }
    for (Post *post; (post = TAILQ_FIRST(&posts->changed));) {
        forget_change(post); // NOLINT(clang-analyzer-unix.Malloc): one that is freed has left the list
        if (post->reading)
            start_answer(post);
        answer_settle(&post->answer);
        if (post->answer.state != ANSWER_RUNNING)
            reply(post);
    }
}

double posts_deadline(const Posts *posts) {
    if (!TAILQ_EMPTY(&posts->changed))
        return 0;
    return posts->unread_bytes > 0 ? clock_seconds() + LANE_CHECK_SECONDS : INFINITY;
}

bool posts_are_idle(const Posts *posts) {
    return TAILQ_EMPTY(&posts->changed) && posts->unread_bytes == 0;
}
