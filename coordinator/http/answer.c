#include "coordinator/http/answer.h"

#include "coordinator/http/limits.h"
#include "proto/convert.h"

#include <stdlib.h>

static const AnswerFormat *format_of(const Answer *answer) {
    switch (answer->query.kind) {
    case QUERY_CHAT: return &OPENAI_CHAT_FORMAT;
    case QUERY_COMPLETION: return &OPENAI_COMPLETION_FORMAT;
    case QUERY_RESPONSE: return &RESPONSES_FORMAT;
    case QUERY_MESSAGE: return &ANTHROPIC_FORMAT;
    default: return &TGI_FORMAT;
    }
}

const QueryPrompt *answer_prompt(const AnswerChoice *choice) {
    return &choice->answer->query.prompts[choice->index / choice->answer->query.n];
}

Span answer_token_bytes(const Answer *answer, int32_t id) {
    return text_stream_token(answer->model->tokenizer, id);
}

/* ---- Events ---- */

static void meet_model(Answer *answer, const Job *job) {
    answer->model = model_retain(job->model);
    writer_string(&answer->model_name, span_of(pool_id(job->pool)));
}

static void begin_choice(AnswerChoice *choice) {
    Answer *answer = choice->answer;
    choice->cached_tokens = choice->job->cached_tokens;
    if (choice->has_begun)
        return;
    job_commit(choice->job);
    if (!answer->model)
        meet_model(answer, choice->job);
    choice->prompt_tokens = (int)choice->job->prompt.count;
    format_of(answer)->begin(choice);
    choice->has_begun = true;
}

static Span span_of_wire(ProtobufCBinaryData bytes) {
    return bytes.len ? (Span){(const char *)bytes.data, bytes.len} : span_of("");
}

static void take_pieces(AnswerChoice *choice, const AnswerFormat *format, const Wire__Event *event) {
    if (event->n_pieces == 0 && event->text.len > 0)
        format->piece(choice, &(AnswerPiece){.kind = PIECE_TEXT, .text = span_of_wire(event->text)});
    for (size_t i = 0; i < event->n_pieces; i++) {
        const Wire__Piece *piece = event->pieces[i];
        format->piece(choice, &(AnswerPiece){(PieceKind)piece->kind, span_of_wire(piece->text),
                                             span_of_wire(piece->id)});
    }
}

static void keep_done(AnswerChoice *choice, const Wire__Done *done) {
    choice->done = *done;
    if (done->has_stop_index) {
        Bytes stop = choice->job->stops->strings[done->stop_index];
        writer_string(&choice->stop, (Span){stop.data, stop.size});
    }
}

static void note_overflow(Answer *answer, const Job *job) {
    Problem *problem = &answer->problem;
    problem->kind = PROBLEM_TOO_LONG;
    problem->parameter = answer->query.kind == QUERY_RESPONSE ? "input"
                         : answer->query.kind == QUERY_CHAT   ? "messages"
                                                              : "prompt";
    problem->prompt_tokens = job->prompt.count;
    problem->most_tokens = pool_limits(job->pool).max_input_tokens;
}

/* Most of a grammar's errors name the field in which they lie. One about the whole grammar names none. */
static void blame_wish(const Query *query, Problem *problem) {
    const char *constraint = query->constraint_name, *message = problem->error.message;
    bool names_constraint = constraint && strstr(message, constraint);
    bool names_tools = query->calling != WIRE__CALLING__UNREAD && strstr(message, "tool");
    problem->parameter = names_constraint || (constraint && !names_tools) ? constraint : "tools";
    if (!names_constraint && !names_tools)
        error_context(&problem->error, "%s", problem->parameter);
}

static void take_event(AnswerChoice *choice, const Wire__Event *event) {
    Answer *answer = choice->answer;
    if (event->kind_case == WIRE__EVENT__KIND_FAILED) {
        Error cause = convert_failure(event->failed);
        bool reached_replica = choice->job->first_context != 0;
        ProblemKind fault = reached_replica ? PROBLEM_GENERATION : PROBLEM_UNAVAILABLE;
        answer->problem =
            (Problem){.kind = cause.kind == ERROR_INPUT ? PROBLEM_INVALID : fault, .error = cause};
        if (choice->job->lacks_model)
            answer->problem = (Problem){.kind = PROBLEM_NO_MODEL, .parameter = "model", .error = cause};
        if (choice->job->overflows)
            note_overflow(answer, choice->job);
        if (choice->job->has_bad_wishes)
            blame_wish(&answer->query, &answer->problem);
        answer->state = ANSWER_FAILED;
        return;
    }
    const AnswerFormat *format = format_of(answer);
    begin_choice(choice);
    if (format->piece)
        take_pieces(choice, format, event);
    Span text = span_of_wire(event->text);
    if (event->kind_case == WIRE__EVENT__KIND_TOKEN) {
        choice->generated++;
        if (format->token)
            format->token(choice, event->token, text);
    } else if (event->kind_case == WIRE__EVENT__KIND_DONE) {
        keep_done(choice, event->done);
        if (format->done)
            format->done(choice, text);
    } else if (format->prompt_token) {
        format->prompt_token(choice, event->prompt_token);
    }
}

static void deliver(void *context, Wire__Event *event) {
    AnswerChoice *choice = context;
    Answer *answer = choice->answer;
    access_tally_add(&answer->tally, choice->job, event, choice->index % answer->query.n == 0);
    if (answer->state == ANSWER_RUNNING) {
        take_event(choice, event);
        answer->watcher.changed(answer->watcher.context);
    }
    if (convert_event_is_last(event)) {
        choice->job = NULL;
        answer->running--;
    }
}

/* ---- Starting ---- */

static bool submit(Answer *answer, AnswerChoice *choice, Wire__Wishes *wishes) {
    const Query *query = &answer->query;
    Wire__Options options = query->options;
    options.choice = (uint32_t)(choice->index % query->n);
    ProtobufCBinaryData stops[WIRE_MAX_STOPS];
    for (size_t i = 0; i < query->stop_count; i++)
        stops[i] = (ProtobufCBinaryData){query->stops[i].size, (uint8_t *)query->stops[i].data};

    Wire__Submit message = WIRE__SUBMIT__INIT;
    message.options = &options;
    message.model = (char *)query_model(query);
    message.wishes = wishes;
    message.stop = stops;
    message.n_stop = query->stop_count;
    message.stop_token_ids = (int32_t *)query->stop_ids.data;
    message.n_stop_token_ids = query->stop_ids.size / sizeof(int32_t);
    message.keep_special_tokens = query->keep_special;
    message.left_out = query->left_out;
    const QueryPrompt *prompt = answer_prompt(choice);
    ProtobufCBinaryData content = {prompt->content.size, (uint8_t *)prompt->content.data};
    if (prompt->kind == CONTENT_IDS) {
        message.prompt_ids = (int32_t *)content.data;
        message.n_prompt_ids = content.len / sizeof(int32_t);
    } else if (prompt->kind == CONTENT_MESSAGES) {
        message.has_messages = true;
        message.messages = content;
    } else {
        message.has_prompt = true;
        message.prompt = content;
    }

    Problem *problem = &answer->problem;
    JobSink sink = {deliver, choice, answer->sender};
    choice->job = router_submit(answer->router, &message, answer->choices[0].job, sink, &problem->error);
    if (!choice->job) {
        problem->kind = problem->error.kind == ERROR_INPUT ? PROBLEM_INVALID : PROBLEM_OVERLOADED;
        return false;
    }
    choice->job->keep_stop = query_api(query->kind) == API_TGI;
    choice->job->truncate = (size_t)query->truncate;
    answer->running++;
    return true;
}

static bool submit_all(Answer *answer) {
    Problem *problem = &answer->problem;
    int count = answer->query.prompt_count * answer->query.n;
    if (answer->router->draining)
        return problem_set(problem, PROBLEM_UNAVAILABLE, NULL,
                           "the server is stopping; try another, or later");
    ServedModel *served = router_resolve(answer->router, query_model(&answer->query), count, &problem->error);
    problem->kind = served ? PROBLEM_OVERLOADED : PROBLEM_NO_MODEL;
    problem->parameter = served ? NULL : "model";
    if (!served || !router_has_room(answer->router, served, count, &problem->error))
        return false;
    answer->choices = calloc((size_t)count, sizeof *answer->choices);
    if (!answer->choices)
        return problem_no_memory(problem);
    WishList list;
    query_list_wishes(&answer->query, answer->router->reasoning, &list);
    while (answer->choice_count < count) {
        AnswerChoice *choice = &answer->choices[answer->choice_count];
        *choice = (AnswerChoice){.answer = answer, .index = answer->choice_count++};
        if (!submit(answer, choice, &list.wishes))
            return false;
    }
    return true;
}

void answer_start(Answer *answer, Router *router, AnswerWatcher watcher) {
    answer->router = router;
    answer->watcher = watcher;
    answer->state = ANSWER_RUNNING;
    answer->notes = answer->query.notes;
    answer->query.notes = (QueryNotes){0};
    if (!submit_all(answer))
        answer_abort(answer);
    else if (!answer->query.echo)
        query_free(&answer->query);
}

/* ---- Waiting ---- */

bool answer_is_accepted(const Answer *answer) {
    for (int i = 0; i < answer->choice_count; i++) {
        const Job *job = answer->choices[i].job;
        if (job && !job->replica && !((job->stream || job->served->waits) && router_may_serve(job)))
            return false;
    }
    return true;
}

/* A format's own sign of life opens the answer, which ties it to a version. */
static bool can_open(const Answer *answer) {
    for (int i = 0; i < answer->choice_count; i++) {
        const Job *job = answer->choices[i].job;
        if (job && !job->stream)
            return false;
        if (job && !job->kin->is_committed && job->pool->is_directed && !pool_is_open(job->pool))
            return false;
    }
    return true;
}

void answer_keep_alive(Answer *answer) {
    const AnswerFormat *format = format_of(answer);
    if (!format->keep_alive || !can_open(answer)) {
        writer_text(&answer->out, ": keep-alive\n\n");
        return;
    }
    for (int i = 0; i < answer->choice_count; i++)
        if (answer->choices[i].job)
            begin_choice(&answer->choices[i]);
    format->keep_alive(answer);
}

/* ---- Ending ---- */

void answer_write_failure(Answer *answer) {
    const AnswerFormat *format = format_of(answer);
    if (format->fail) {
        format->fail(answer);
        return;
    }
    writer_text(&answer->out, "data: ");
    problem_write(&answer->problem, query_api(answer->query.kind), &answer->out);
    writer_text(&answer->out, "\n\n");
}

static void free_choices(Answer *answer) {
    for (int i = 0; i < answer->choice_count; i++) {
        AnswerChoice *choice = &answer->choices[i];
        if (choice->job)
            router_cancel(answer->router, choice->job);
        writer_free(&choice->text);
        writer_free(&choice->held);
        writer_free(&choice->stop);
        for (size_t list = 0; list < COUNT_OF(choice->lists); list++)
            writer_free(&choice->lists[list]);
    }
    free(answer->choices);
    answer->choices = NULL;
    answer->choice_count = 0;
    query_free(&answer->query);
}

void answer_abort(Answer *answer) {
    answer->state = ANSWER_FAILED;
    free_choices(answer);
}

size_t answer_bytes(const Answer *answer) {
    size_t size = answer->out.buffer.size + items_bytes(&answer->items) + answer->notes.repeated.size +
                  answer->query.constraint.size;
    for (int i = 0; i < answer->query.prompt_count; i++)
        size += answer->query.prompts[i].content.size;
    for (int i = 0; i < answer->choice_count; i++) {
        const AnswerChoice *choice = &answer->choices[i];
        size += choice->text.buffer.size + choice->held.buffer.size;
        for (size_t list = 0; list < COUNT_OF(choice->lists); list++)
            size += choice->lists[list].buffer.size;
    }
    return size;
}

static bool advance(Answer *answer) {
    const AnswerFormat *format = format_of(answer);
    if (answer_bytes(answer) > HTTP_MAX_ANSWER_BYTES)
        return problem_invalid(&answer->problem, NULL,
                               "more than the limit of %zu MiB of the answer waits to be sent; ask for fewer "
                               "tokens or log-probabilities, or stream it",
                               HTTP_MAX_ANSWER_BYTES / MIB);
    if (answer->running == 0) {
        format->end(answer);
        answer->state = ANSWER_COMPLETE;
        free_choices(answer);
    } else if (format->pause) {
        format->pause(answer);
    }
    answer->out.failed |= items_failed(&answer->items);
    return !answer->out.failed || problem_no_memory(&answer->problem);
}

void answer_settle(Answer *answer) {
    if (answer->state == ANSWER_FAILED || (answer->state == ANSWER_RUNNING && !advance(answer)))
        answer_abort(answer);
}

void answer_close(Answer *answer) {
    answer_abort(answer);
    model_release(answer->model);
    answer->model = NULL;
    writer_free(&answer->out);
    writer_free(&answer->model_name);
    writer_free(&answer->head);
    items_free(&answer->items);
    query_free_notes(&answer->notes);
}
