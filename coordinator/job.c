#include "coordinator/job.h"

#include "common/clock.h"
#include "common/random.h"
#include "proto/convert.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

void job_list_init(JobList *list) {
    TAILQ_INIT(&list->jobs);
    list->count = 0;
}

Job *job_list_last(const JobList *list) {
    return TAILQ_LAST(&list->jobs, JobQueue);
}

void job_move(Job *job, JobList *list) {
    if (job->list) {
        TAILQ_REMOVE(&job->list->jobs, job, link);
        job->list->count--;
    }
    job->list = list;
    if (list) {
        TAILQ_INSERT_TAIL(&list->jobs, job, link);
        list->count++;
    }
}

void job_move_to_front(Job *job, JobList *list) {
    job_move(job, NULL);
    job->list = list;
    TAILQ_INSERT_HEAD(&list->jobs, job, link);
    list->count++;
}

bool job_check_random(Error *err) {
    return getrandom(&(char){0}, 1, 0) == 1 ||
           error_runtime(err, "cannot get random numbers from the kernel: %s", strerror(errno));
}

uint64_t job_random(void) {
    uint64_t bits = 0;
    (void)!getrandom(&bits, sizeof bits, 0);
    return bits >> 11;
}

/* ---- Taking a request ---- */

static bool check_request(const Wire__Submit *submit, Error *err) {
    const Wire__Options *options = submit->options;
    if (submit->has_prompt && submit->n_prompt_ids)
        return error_input(err, "the request has both a prompt and prompt ids; give one of them");
    if (submit->has_messages && (submit->has_prompt || submit->n_prompt_ids))
        return error_input(err, "the request has both messages and a prompt; give one of them");
    if (!submit->has_prompt && !submit->n_prompt_ids && !submit->has_messages)
        return error_input(err, "the prompt is empty; give some text or at least one id");
    if (options->max_tokens < -1)
        return error_input(err, "max_tokens is %d; it must be 0 or more, or -1 for the rest of the context",
                           options->max_tokens);
    if (options->top_logprobs < 0 || options->top_logprobs > MAX_TOP_LOGPROBS)
        return error_input(err, "top_logprobs is %d; it must be from 0 to %d", options->top_logprobs,
                           MAX_TOP_LOGPROBS);
    if (options->min_tokens < 0)
        return error_input(err, "min_tokens is %d; it must be 0 or more", options->min_tokens);
    if (options->max_tokens >= 0 && options->min_tokens > options->max_tokens)
        return error_input(err, "min_tokens is %d, but max_tokens is only %d; raise that",
                           options->min_tokens, options->max_tokens);
    Sampling sampling = convert_sampling(options);
    return sampling_check(&sampling, err) && wire_check_sizes(submit, err);
}

/* A copy followed by a NUL. */
static void *keep(const void *data, size_t size) {
    char *copy = calloc(size + 1, 1);
    if (copy && size)
        memcpy(copy, data, size);
    return copy;
}

static bool keep_prompt(Job *job, const Wire__Submit *submit) {
    job->is_chat = submit->has_messages;
    ProtobufCBinaryData text = job->is_chat ? submit->messages : submit->prompt;
    if (submit->has_prompt || job->is_chat)
        job->text = (Bytes){keep(text.data, text.len), text.len};
    else
        job->prompt = (TokenIds){keep(submit->prompt_ids, submit->n_prompt_ids * sizeof(int32_t)),
                                 submit->n_prompt_ids};
    return job->text.data || job->prompt.ids;
}

static bool keep_kin(Job *job, const char *model, const Job *sibling) {
    size_t size = strnlen(model, PATH_MAX); /* no model's id is so long */
    job->kin = sibling ? sibling->kin : calloc(1, sizeof *job->kin + size + 1);
    if (job->kin && job->kin->references++ == 0)
        memcpy(job->kin->model, model, size);
    return job->kin != NULL;
}

Job *job_create(uint64_t id, const Wire__Submit *submit, const Job *sibling, JobSink sink, Error *err) {
    if (!check_request(submit, err))
        return NULL;
    Job *job = calloc(1, sizeof *job);
    if (job)
        job->stops = sibling ? stops_retain(sibling->stops) : stops_create(submit);
    if (!job || !job->stops || !keep_kin(job, submit->model, sibling) || !keep_prompt(job, submit)) {
        job_free(job);
        error_no_memory(err);
        return NULL;
    }
    if (submit->wishes &&
        !(job->wishes = sibling ? wishes_retain(sibling->wishes) : wishes_create(submit, err))) {
        job_free(job);
        return NULL;
    }
    job->id = id;
    job->sink = sink;
    job->bytes = job_count_bytes(job);
    job->keep_special = submit->keep_special_tokens;
    job->left_out = submit->left_out;
    job->arrived = clock_seconds();
    job->timeout_ms = submit->timeout_ms;
    job->deadline = submit->timeout_ms ? job->arrived + submit->timeout_ms / 1000.0 : INFINITY;
    job->options = *submit->options;
    job->options.base =
        (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&wire__options__descriptor); /* no pointers */
    if (!job->options.has_seed)
        job->options.seed = job_random();
    job->options.has_seed = true;
    job->asked = job->options;
    return job;
}

static void drop_model(Job *job) {
    text_stream_free(job->stream);
    pieces_free(job->pieces);
    turn_free(job->turn);
    model_release(job->model);
    job->stream = NULL;
    job->pieces = NULL;
    job->turn = NULL;
    job->model = NULL;
}

void job_commit(Job *job) {
    job->kin->is_committed = true;
    free(job->text.data);
    job->text = (Bytes){0};
}

void job_reset(Job *job) {
    drop_model(job);
    if (job->text.data) {
        free(job->prompt.ids);
        job->prompt = (TokenIds){0};
    }
    job->options = job->asked;
    job->first_context = job->deaths = job->hopeless_beats = 0;
}

void job_free(Job *job) {
    if (!job)
        return;
    job_move(job, NULL);
    drop_model(job);
    wishes_release(job->wishes);
    if (job->kin && --job->kin->references == 0)
        free(job->kin);
    stops_release(job->stops);
    free(job->prompt.ids);
    free(job->text.data);
    free(job);
}

/* What it shares counts in full, since it may outlive its siblings. */
size_t job_count_bytes(const Job *job) {
    return job->text.size + job->prompt.count * sizeof *job->prompt.ids + job->stops->bytes +
           (job->wishes ? job->wishes->bytes : 0) + (job->turn ? turn_bytes(job->turn) : 0);
}

bool job_truncate(Job *job, Error *err) {
    TokenIds *prompt = &job->prompt, frame;
    if (job->truncate == 0 || prompt->count <= job->truncate)
        return true;
    if (!tokenizer_encode(job->model->tokenizer, "", 0, ENCODE_PROMPT, &frame, err))
        return false;
    size_t start = 0;
    while (start < MIN(frame.count, job->truncate) && frame.ids[start] == prompt->ids[start])
        start++;
    free(frame.ids);
    size_t end = job->truncate - start;
    memmove(prompt->ids + start, prompt->ids + prompt->count - end, end * sizeof *prompt->ids);
    prompt->count = job->truncate;
    return true;
}

static bool check_ids(const char *owner, const int32_t *ids, size_t count, int vocabulary, Error *err) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= vocabulary)
            return error_input(err, "%s has the id %d, but the model's vocabulary is 0 to %d", owner, ids[i],
                               vocabulary - 1);
    return true;
}

static bool prepare_wishes(Job *job, const Tokenizer *tokenizer, int vocabulary, Error *err) {
    if (!wishes_check_biases(job->wishes, vocabulary, err))
        return false;
    if (job->wishes->turn.constraint.size > 0 && tokenizer_size(tokenizer) == 0)
        return error_input(err,
                           "a constraint needs a tokenizer, and the model has none. Leave it out, or add "
                           "the model's tokenizer.json");
    /* The prompt's length keeps ids apart where all the turns of a conversation have one seed. */
    uint64_t id_key = random_key(job->options.seed, job->options.choice, (uint32_t)job->prompt.count);
    return !job->turn || (job->pieces = pieces_create(job->turn, id_key, err));
}

bool job_prepare(Job *job, const Tokenizer *tokenizer, int vocabulary, Error *err) {
    const TokenIds *prompt = &job->prompt;
    if (prompt->count == 0)
        return error_input(err,
                           "the prompt is empty, and this model adds no token of its own; give some text");
    if (!check_ids("the prompt", prompt->ids, prompt->count, vocabulary, err) ||
        !check_ids("stop_token_ids", job->stops->ids, job->stops->id_count, vocabulary, err) ||
        (job->wishes && !prepare_wishes(job, tokenizer, vocabulary, err)))
        return false;
    StreamOptions options = {.prompt = prompt->ids,
                             .prompt_count = prompt->count,
                             .stops = job->stops->strings,
                             .stop_count = job->stops->string_count,
                             .min_tokens = (size_t)job->options.min_tokens,
                             .keep_stop = job->keep_stop,
                             .keep_special = job->keep_special};
    job->stream = text_stream_create(tokenizer, &options, err);
    return job->stream != NULL;
}

static bool refuse_prompt(size_t count, const Wire__Limits *limits, size_t context_room, Error *err) {
    size_t most_input = (size_t)limits->max_input_tokens;
    /* Unless it is set lower, the limit on input follows the context. */
    bool input_binds = count > most_input && limits->max_input_tokens < limits->max_context;
    const char *settings = !input_binds           ? "--max-context if the model allows"
                           : count > context_room ? "--max-input-tokens and --max-context if the model allows"
                                                  : "--max-input-tokens";
    return error_input(
        err, "the prompt has %zu tokens and the limit is %zu, in a context of %d; shorten it, or raise %s",
        count, MIN(most_input, context_room), limits->max_context, settings);
}

bool job_fits(const Job *job, const Wire__Limits *limits, Error *err) {
    size_t count = job->prompt.count;
    int max_tokens = job->options.max_tokens;
    size_t context_room = (size_t)(limits->max_context - (max_tokens != 0));
    if (count > MIN((size_t)limits->max_input_tokens, context_room))
        return err && refuse_prompt(count, limits, context_room, err);
    int room = limits->max_context - (int)count;
    if (max_tokens > room)
        return err &&
               error_input(err,
                           "the prompt's %zu tokens and max_tokens %d do not fit in the context of %d; "
                           "ask for %d at most%s",
                           count, max_tokens, limits->max_context, room,
                           max_tokens < limits->max_context ? ", or shorten the prompt" : "");
    if (job->generated > room)
        return err &&
               error_runtime(err, "the answer so far does not fit in the context of %d", limits->max_context);
    return true;
}

/* ---- Going to a replica, at first or for a replay ---- */

uint64_t job_cache_space(const Job *job) {
    return job->wishes ? job->wishes->cache_space : 0;
}

const char *job_find_steering(const Job *job) {
    if (job->options.min_tokens > 0)
        return "min_tokens";
    if (job->options.min_p > 0 && job->options.temperature > 0)
        return "min_p";
    if (!job->wishes)
        return NULL;
    if (wishes_grammar(job->wishes, job->turn).size > 0)
        return job->wishes->turn.constraint.size > 0 ? "a constraint" : "tools";
    if (job->wishes->biases.n_ids > 0)
        return "logit_bias";
    return job->wishes->cache_space ? "cache_salt" : NULL;
}

Wire__Assign job_assignment(const Job *job) {
    Wire__Assign message = WIRE__ASSIGN__INIT;
    message.id = job->id;
    message.tokens = job->prompt.ids;
    message.n_tokens = job_token_count(job);
    message.prompt_count = (uint32_t)job->prompt.count;
    Span grammar = wishes_grammar(job->wishes, job->turn);
    message.has_grammar = grammar.size > 0;
    message.grammar = (ProtobufCBinaryData){grammar.size, (uint8_t *)grammar.data};
    if (job->wishes && job->wishes->biases.n_ids > 0)
        message.biases = &job->wishes->biases;
    message.stop_token_ids = job->stops->ids;
    message.n_stop_token_ids = job->options.min_tokens > 0 ? job->stops->id_count : 0;
    message.cache_space = job_cache_space(job);
    message.has_cache_space = message.cache_space != 0;
    message.has_client = true;
    message.client = job->sink.client;
    return message;
}

size_t job_token_count(const Job *job) {
    return job->prompt.count + (size_t)job->generated;
}

Wire__Options job_options_for(const Job *job, const Wire__Limits *limits) {
    Wire__Options options = job->options;
    if (options.max_tokens < 0 && job->first_context && job->first_context < limits->max_context)
        options.max_tokens = job->first_context - (int)job->prompt.count;
    if (job->generated)
        options.prompt_logprobs = false;
    if (options.max_tokens >= 0) /* which a default or the context may have lowered */
        options.min_tokens = MIN(options.min_tokens, options.max_tokens);
    options.has_min_p = options.min_p > 0;
    options.has_min_tokens = options.min_tokens > 0;
    options.has_priority = options.priority != 0;
    return options;
}
