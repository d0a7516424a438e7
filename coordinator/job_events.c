/* Turns a replica's tokens into a job's answer. */
#include "coordinator/job.h"

#include "proto/convert.h"

#include <stdlib.h>

bool job_expects(const Job *job, const Wire__Event *event) {
    if (event->kind_case == WIRE__EVENT__KIND_TOKEN)
        return (size_t)event->token->position == job_token_count(job);
    size_t position = (size_t)event->prompt_token->position;
    return position <= (size_t)job->scored + 1 && position < job->prompt.count;
}

static bool keep_token(Job *job, int32_t id, Error *err) {
    size_t count = job_token_count(job);
    if (count >= job->capacity) {
        size_t capacity = count + (size_t)MAX(job->generated, 64);
        int32_t *ids = realloc(job->prompt.ids, capacity * sizeof *ids);
        if (!ids)
            return error_no_memory(err);
        job->prompt.ids = ids;
        job->capacity = capacity;
    }
    job->prompt.ids[count] = id;
    job->generated++;
    return true;
}

static bool deliver_with_text(const Job *job, Wire__Event event, Bytes text, Error *err) {
    event.has_cached_tokens = false;
    event.n_pieces = 0;
    event.has_text = text.size > 0;
    event.text = (ProtobufCBinaryData){text.size, (uint8_t *)text.data};
    bool is_output = event.kind_case != WIRE__EVENT__KIND_PROMPT_TOKEN;
    if (job->pieces && is_output && !pieces_sort(job->pieces, &event, err))
        return false;
    job->sink.deliver(job->sink.context, &event);
    return true;
}

static bool is_end_token(const Job *job, int32_t id) {
    return !job->options.ignore_eos && model_ends_at(job->model, id);
}

static bool make_text(Job *job, int32_t id, TextPiece *piece, Error *err) {
    if (is_end_token(job, id))
        return text_stream_push_end(job->stream, id, piece, err);
    bool is_stop = job->generated >= job->options.min_tokens && stops_have_id(job->stops, id);
    bool ok = (is_stop && !job->keep_stop) || text_stream_push(job->stream, id, piece, err);
    piece->stopped |= is_stop;
    return ok;
}

bool job_deliver_token(Job *job, const Wire__Event *event, bool *stopped, Error *err) {
    TextPiece piece = {0};
    if (event->kind_case == WIRE__EVENT__KIND_TOKEN) {
        if (!make_text(job, event->token->id, &piece, err) || !keep_token(job, event->token->id, err))
            return false;
    } else
        job->scored++;
    *stopped = piece.stopped;
    return deliver_with_text(job, *event, piece.text, err);
}

void job_deliver_done(Job *job, Wire__Finish finish) {
    Error err;
    TextPiece rest = {0};
    if (job->stream && !text_stream_flush(job->stream, &rest, &err)) {
        job_deliver_failure(&job->sink, &err);
        return;
    }
    Wire__Done done = WIRE__DONE__INIT;
    done.finish = rest.stopped ? WIRE__FINISH__STOP_SEQUENCE : finish;
    /* Many clients list the end token among their stops, which does not make it any less the model's own end.
     */
    if (done.finish == WIRE__FINISH__STOP_SEQUENCE && job->generated > 0) {
        int32_t last = job->prompt.ids[job_token_count(job) - 1];
        if (is_end_token(job, last))
            done.finish = WIRE__FINISH__EOS_TOKEN;
    }
    done.has_stop_index = rest.stopped && done.finish == WIRE__FINISH__STOP_SEQUENCE;
    done.stop_index = (int32_t)rest.stop_index;
    done.has_fills_context = done.fills_context =
        done.finish == WIRE__FINISH__LENGTH && job->generated != job->options.max_tokens;
    done.has_sampled = true;
    done.sampled = job->options.temperature > 0;
    done.prompt_tokens = (int32_t)job->prompt.count;
    done.generated_tokens = job->generated;
    done.seed = job->options.seed;
    done.has_cached_tokens = true;
    done.cached_tokens = job->cached_tokens;
    Wire__Event event = WIRE__EVENT__INIT;
    event.kind_case = WIRE__EVENT__KIND_DONE;
    event.done = &done;
    if (!deliver_with_text(job, event, rest.text, &err))
        job_deliver_failure(&job->sink, &err);
}

void job_deliver_failure(const JobSink *sink, const Error *cause) {
    Wire__Failure failure = convert_error(cause);
    Wire__Event event = WIRE__EVENT__INIT;
    event.kind_case = WIRE__EVENT__KIND_FAILED;
    event.failed = &failure;
    sink->deliver(sink->context, &event);
}
