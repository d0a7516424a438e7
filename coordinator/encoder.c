#include "coordinator/encoder.h"

#include "common/id_map.h"
#include "common/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#define LONG_TEXT_BYTES (64 * KIB)

typedef struct Lane Lane;

typedef struct Task {
    Encoded result; /* begins with the id */
    Model *model;
    Bytes text;
    PromptKind kind;
    Lane *queued_in; /* NULL once a thread has taken it */
    bool cancelled;  /* the main thread's own */
    TAILQ_ENTRY(Task) link;
} Task;

typedef TAILQ_HEAD(TaskList, Task) TaskList;

struct Lane {
    Encoder *encoder;
    pthread_t thread;
    pthread_cond_t wake;
    TaskList queue;
};

struct Encoder {
    IdMap tasks; /* those not cancelled; the main thread's own */
    int descriptor;
    size_t lane_count;    /* that have started */
    pthread_mutex_t lock; /* guards what follows, and each task's `queued_in` */
    Lane lanes[2];        /* for short texts and for long ones */
    TaskList done;
    bool closing;
};

static void task_free(Task *task) {
    model_release(task->model);
    free(task->text.data);
    free(task->result.tokens.ids);
    free(task);
}

static void encode(Task *task) {
    Error err;
    Span text = {task->text.data, task->text.size};
    TokenIds *tokens = &task->result.tokens;
    if (!(task->kind == PROMPT_MESSAGES
              ? chat_encode(task->model->chat, text, tokens, &err)
              : tokenizer_encode(task->model->tokenizer, text.data, text.size, ENCODE_PROMPT, tokens, &err)))
        task->result.error = err;
}

static void *run_lane(void *argument) {
    Lane *lane = argument;
    Encoder *encoder = lane->encoder;
    pthread_mutex_lock(&encoder->lock);
    while (!encoder->closing) {
        Task *task = TAILQ_FIRST(&lane->queue);
        if (!task) {
            pthread_cond_wait(&lane->wake, &encoder->lock);
            continue;
        }
        TAILQ_REMOVE(&lane->queue, task, link);
        task->queued_in = NULL;
        pthread_mutex_unlock(&encoder->lock);
        encode(task);
        pthread_mutex_lock(&encoder->lock);
        if (TAILQ_EMPTY(&encoder->done))
            eventfd_write(encoder->descriptor, 1);
        TAILQ_INSERT_TAIL(&encoder->done, task, link);
    }
    pthread_mutex_unlock(&encoder->lock);
    return NULL;
}

static bool start_lanes(Encoder *encoder, Error *err) {
    if (encoder->descriptor < 0)
        return error_runtime(err, "cannot make an eventfd: %s", strerror(errno));
    for (; encoder->lane_count < COUNT_OF(encoder->lanes); encoder->lane_count++) {
        Lane *lane = &encoder->lanes[encoder->lane_count];
        *lane = (Lane){.encoder = encoder, .wake = PTHREAD_COND_INITIALIZER};
        TAILQ_INIT(&lane->queue);
        if (!thread_start(&lane->thread, run_lane, lane, err))
            return false;
    }
    return true;
}

Encoder *encoder_create(Error *err) {
    Encoder *encoder = malloc(sizeof *encoder);
    if (!encoder) {
        error_no_memory(err);
        return NULL;
    }
    *encoder =
        (Encoder){.descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&encoder->done);
    if (start_lanes(encoder, err))
        return encoder;
    encoder_free(encoder);
    return NULL;
}

void encoder_free(Encoder *encoder) {
    if (!encoder)
        return;
    for (const Task *task; (task = id_map_any(&encoder->tasks));)
        encoder_cancel(encoder, task->result.id);
    pthread_mutex_lock(&encoder->lock);
    encoder->closing = true;
    pthread_mutex_unlock(&encoder->lock);
    for (size_t i = 0; i < encoder->lane_count; i++) {
        pthread_cond_signal(&encoder->lanes[i].wake);
        pthread_join(encoder->lanes[i].thread, NULL);
    }
    encoder_take(encoder, &(Encoded){0}); /* frees what is left, all of which is cancelled */
    close(encoder->descriptor);
    free(encoder);
}

int encoder_descriptor(const Encoder *encoder) {
    return encoder->descriptor;
}

bool encoder_add(Encoder *encoder, uint64_t id, Model *model, Bytes *text, PromptKind kind, Error *err) {
    Task *task = calloc(1, sizeof *task);
    if (!task)
        return error_no_memory(err);
    task->result.id = id;
    if (!id_map_add(&encoder->tasks, task, err)) {
        free(task);
        return false;
    }
    Lane *lane = task->queued_in = &encoder->lanes[text->size > LONG_TEXT_BYTES];
    task->model = model_retain(model);
    task->text = *text;
    task->kind = kind;
    *text = (Bytes){0};
    pthread_mutex_lock(&encoder->lock);
    TAILQ_INSERT_TAIL(&lane->queue, task, link);
    pthread_mutex_unlock(&encoder->lock);
    pthread_cond_signal(&lane->wake);
    return true;
}

void encoder_cancel(Encoder *encoder, uint64_t id) {
    Task *task = id_map_find(&encoder->tasks, id);
    if (!task)
        return;
    id_map_remove(&encoder->tasks, id);
    task->cancelled = true;
    pthread_mutex_lock(&encoder->lock);
    if (task->queued_in) {
        TAILQ_REMOVE(&task->queued_in->queue, task, link);
        task_free(task);
    }
    pthread_mutex_unlock(&encoder->lock);
}

static Task *pop_done(Encoder *encoder) {
    pthread_mutex_lock(&encoder->lock);
    Task *task = TAILQ_FIRST(&encoder->done);
    if (task) {
        TAILQ_REMOVE(&encoder->done, task, link);
        if (TAILQ_EMPTY(&encoder->done))
            eventfd_read(encoder->descriptor, &(eventfd_t){0});
    }
    pthread_mutex_unlock(&encoder->lock);
    return task;
}

bool encoder_take(Encoder *encoder, Encoded *out) {
    Task *task;
    while ((task = pop_done(encoder)) && task->cancelled)
        task_free(task);
    if (!task)
        return false;
    id_map_remove(&encoder->tasks, task->result.id);
    *out = task->result;
    task->result.tokens = (TokenIds){0};
    task_free(task);
    return true;
}
