#include "coordinator/http/query.h"

#include "coordinator/http/limits.h"
#include "text/tokenizer/stream.h"

#include <stdlib.h>

static bool refuse_choices(Problem *problem) {
    return problem_invalid(problem, "n", "the prompts times n may come to %d at most; split the request",
                           HTTP_MAX_CHOICES);
}

bool query_add_prompt(Query *query, Span content, ContentKind kind, Problem *problem) {
    if (query->prompt_count == HTTP_MAX_CHOICES)
        return refuse_choices(problem);
    QueryPrompt *grown = realloc(query->prompts, (size_t)(query->prompt_count + 1) * sizeof *grown);
    if (!grown)
        return problem_no_memory(problem);
    query->prompts = grown;
    QueryPrompt *prompt = &grown[query->prompt_count++];
    *prompt = (QueryPrompt){.kind = kind};
    return buffer_append(&prompt->content, content, &problem->error) || problem_no_memory(problem);
}

bool query_read_ids(const json_t *list, const char *name, ByteBuffer *out, Problem *problem) {
    bool is_sound = json_is_array(list);
    for (size_t i = 0; is_sound && i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        json_int_t id = json_is_integer(item) ? json_integer_value(item) : -1;
        is_sound = id >= 0 && id <= INT32_MAX;
        if (is_sound && !buffer_append_id(out, (int32_t)id, &problem->error))
            return problem_no_memory(problem);
    }
    return is_sound ||
           problem_invalid(problem, name, "%s must be a list of token ids, which are whole numbers from 0 up",
                           name);
}

static bool add_stop(Query *query, const json_t *stop, Problem *problem) {
    if (!json_is_string(stop))
        return problem_invalid(problem, "stop", "stop must be a string or a list of strings");
    if (query->stop_count == WIRE_MAX_STOPS)
        return problem_invalid(problem, "stop", "stop may have %d strings at most", WIRE_MAX_STOPS);
    if (json_string_length(stop) == 0 || json_string_length(stop) > STREAM_MAX_STOP_BYTES)
        return problem_invalid(problem, "stop", "a stop string must have from 1 to %d bytes",
                               STREAM_MAX_STOP_BYTES);
    return buffer_append(&query->stops[query->stop_count++], json_span(stop), &problem->error) ||
           problem_no_memory(problem);
}

bool query_take_stops(Query *query, const json_t *stop, Problem *problem) {
    if (!json_is_array(stop))
        return !stop || add_stop(query, stop, problem);
    for (size_t i = 0; i < json_array_size(stop); i++)
        if (!add_stop(query, json_array_get(stop, i), problem))
            return false;
    return true;
}

bool query_take_stop_ids(Query *query, const json_t *ids, Problem *problem) {
    if (json_array_size(ids) > WIRE_MAX_STOP_IDS)
        return problem_invalid(problem, "stop_token_ids", "stop_token_ids may have %d ids at most",
                               WIRE_MAX_STOP_IDS);
    return !ids || query_read_ids(ids, "stop_token_ids", &query->stop_ids, problem);
}

void query_note_left_out(Query *query, const json_t *parameters) {
    static const struct {
        const char *name;
        Wire__LeftOut bit;
    } OPTIONS[] = {{"temperature", WIRE__LEFT_OUT__TEMPERATURE},
                   {"top_k", WIRE__LEFT_OUT__TOP_K},
                   {"top_p", WIRE__LEFT_OUT__TOP_P},
                   {"min_p", WIRE__LEFT_OUT__MIN_P},
                   {"typical_p", WIRE__LEFT_OUT__TYPICAL_P},
                   {"repetition_penalty", WIRE__LEFT_OUT__REPETITION_PENALTY}};
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
        if (!json_member(parameters, OPTIONS[i].name))
            query->left_out |= OPTIONS[i].bit;
}

static QueryKind kind_of_invocation(const json_t *root) {
    if (json_member(root, "inputs"))
        return QUERY_ROOT;
    if (json_member(root, "messages"))
        return QUERY_CHAT;
    return json_member(root, "prompt") ? QUERY_COMPLETION : QUERY_ROOT;
}

static bool check_copies(const Query *query, Problem *problem) {
    if (query->prompt_count * query->n > HTTP_MAX_CHOICES)
        return refuse_choices(problem);
    size_t size = 0;
    for (int i = 0; i < query->prompt_count; i++)
        size += query->prompts[i].content.size;
    return size * (size_t)query->n <= HTTP_MAX_COPIED_PROMPT_BYTES ||
           problem_invalid(problem, "n", "the prompts' size times n may come to %zu MiB at most; lower n",
                           HTTP_MAX_COPIED_PROMPT_BYTES / MIB);
}

/* Any value will do for a model that has no name. One that cannot be a name is made to match none, by a
 * control character. */
static bool read_model(const json_t *model, Query *query, Problem *problem) {
    if (!model)
        return true;
    bool is_text = json_is_string(model) && strlen(json_string_value(model)) == json_string_length(model);
    query->model = strndup(is_text ? json_string_value(model) : "\1", PATH_MAX);
    return query->model || problem_no_memory(problem);
}

/* Only OpenAI's completions and chats, and vLLM's routes, refuse a field that they do not know. */
static bool read_body(Body *body, Query *query, Problem *problem) {
    Api api = query_api(query->kind);
    if (api == API_OPENAI && query->kind != QUERY_RESPONSE)
        return openai_read(body, query, problem);
    body->ignored = &query->ignored;
    if (api == API_TGI)
        return tgi_read(body, query, problem);
    return (api == API_ANTHROPIC ? anthropic_read : responses_read)(body, query, problem);
}

bool query_parse(QueryKind kind, Span text, Query *out, Problem *problem) {
    *out = (Query){.kind = kind, .n = 1, .options = WIRE__OPTIONS__INIT};
    Body body;
    if (!body_parse(text, &body, problem))
        return false;
    if (kind == QUERY_INVOCATION)
        out->kind = kind_of_invocation(body.root);
    if (kind == QUERY_TOKENIZE && json_member(body.root, "inputs"))
        out->kind = QUERY_TOKENIZE_INPUTS;
    const json_t *model = query_api(out->kind) == API_TGI ? NULL : json_member(body.root, "model");
    bool ok = read_body(&body, out, problem) && read_model(model, out, problem);
    json_decref(body.root);
    return ok && check_copies(out, problem);
}

void query_free_notes(QueryNotes *notes) {
    free(notes->repeated.data);
    json_decref(notes->origins);
    *notes = (QueryNotes){0};
}

void query_free(Query *query) {
    query_free_notes(&query->notes);
    free(query->model);
    query->model = NULL;
    while (query->prompt_count > 0)
        free(query->prompts[--query->prompt_count].content.data);
    free(query->prompts);
    query->prompts = NULL;
    while (query->stop_count > 0)
        free(query->stops[--query->stop_count].data);
    ByteBuffer *buffers[] = {&query->stop_ids,     &query->constraint, &query->bias_ids,
                             &query->bias_amounts, &query->cache_salt, &query->allowed_tools};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        free(buffers[i]->data);
        *buffers[i] = (ByteBuffer){0};
    }
}
