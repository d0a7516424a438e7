#include "cli/prompt.h"

#include "cli/output.h"
#include "common/log.h"
#include "common/tensor/sampling.h"
#include "text/chat/conversation.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FIELD(member) OPTION_FIELD(PromptOptions, member)
#define REAL(member, value) FIELD(member), .kind = OPTION_FLOAT, .placeholder = "X", .initial = (value)
#define GIVEN(member) .given_offset = offsetof(PromptOptions, given.member)
#define ID_SEPARATORS ", \t\r\n"

const Option PROMPT_OPTIONS[PROMPT_OPTION_COUNT + 1] = {
    {.name = "prompt",
     FIELD(prompt),
     .kind = OPTION_BORROWED,
     .secret = true,
     .placeholder = "TEXT",
     .help = "the text to continue"},
    {.name = "prompt-ids",
     FIELD(prompt_ids),
     .kind = OPTION_BORROWED,
     .secret = true,
     .placeholder = "1,2,3",
     .help = "the same as token ids"},
    {.name = "input",
     FIELD(input),
     .kind = OPTION_BORROWED,
     .placeholder = "FILE",
     .help = "many requests, a JSON object on each line; - is stdin"},
    {.name = "max-tokens",
     FIELD(max_tokens),
     GIVEN(max_tokens),
     .kind = OPTION_INT,
     .min = LLM_REST_OF_CONTEXT,
     .max = INT_MAX,
     .initial = "-1",
     .placeholder = "N",
     .help = "the most tokens to make; -1 is the rest of the context"},
    {.name = "temperature", REAL(temperature, "0"), GIVEN(temperature), .help = "0 is greedy"},
    {.name = "top-k",
     FIELD(top_k),
     GIVEN(top_k),
     .kind = OPTION_INT,
     .max = INT_MAX,
     .placeholder = "N",
     .help = "sample from the N likeliest tokens"},
    {.name = "top-p",
     REAL(top_p, "1"),
     GIVEN(top_p),
     .help = "sample from the likeliest tokens that make up this share"},
    {.name = "typical-p",
     REAL(typical_p, "1"),
     GIVEN(typical_p),
     .help = "sample from the most typical tokens that make up this share"},
    {.name = "seed",
     FIELD(seed),
     .kind = OPTION_UINT64,
     .placeholder = "N",
     .help = "makes sampling repeatable"},
    {.name = "repetition-penalty",
     REAL(repetition_penalty, "1"),
     GIVEN(repetition_penalty),
     .help = "divides the logits of tokens in the prompt or the answer"},
    {.name = "frequency-penalty",
     REAL(frequency_penalty, "0"),
     .help = "lowers a logit for each use of its token in the answer"},
    {.name = "presence-penalty",
     REAL(presence_penalty, "0"),
     .help = "lowers a logit once if its token is in the answer"},
    {.name = "stop",
     FIELD(stop),
     .kind = OPTION_LIST,
     .placeholder = "TEXT",
     .help = "end the answer before TEXT; may be repeated"},
    {.name = "stop-token-ids",
     FIELD(stop_token_ids),
     .kind = OPTION_BORROWED,
     .placeholder = "1,2,3",
     .help = "end the answer before any of these tokens"},
    {.name = "skip-special-tokens",
     FIELD(skip_special_tokens),
     .kind = OPTION_SWITCH,
     .initial = "true",
     .help = "leave special tokens out of the text; =false keeps them"},
    {.name = "ignore-eos",
     FIELD(ignore_eos),
     .kind = OPTION_SWITCH,
     .help = "go on past an end-of-sequence token"},
    {.name = "top-logprobs",
     FIELD(top_logprobs),
     .kind = OPTION_INT,
     .max = MAX_TOP_LOGPROBS,
     .placeholder = "N",
     .help = "with --json, add the N likeliest tokens at each position"},
    {.name = "prompt-logprobs",
     FIELD(prompt_logprobs),
     .kind = OPTION_SWITCH,
     .help = "with --json, add the scores of the prompt's tokens"},
    {.name = "timeout",
     FIELD(timeout),
     .kind = OPTION_FLOAT,
     .max = 1000000,
     .placeholder = "SECONDS",
     .help = "fail a request that takes longer"},
    OPTION_JSON(PromptOptions),
    {.name = "system",
     FIELD(system),
     .kind = OPTION_BORROWED,
     .placeholder = "TEXT",
     .help = "a system message to open the conversation with"},
};

static bool check_options(const PromptOptions *options, Error *err) {
    if ((options->top_logprobs || options->prompt_logprobs) && !options->json)
        return error_input(err, "log-probabilities are printed only in JSON. Add --json");
    Sampling sampling = {.temperature = options->temperature,
                         .top_k = options->top_k,
                         .top_p = options->top_p,
                         .typical_p = options->typical_p,
                         .repetition_penalty = options->repetition_penalty,
                         .frequency_penalty = options->frequency_penalty,
                         .presence_penalty = options->presence_penalty};
    return sampling_check(&sampling, err);
}

bool prompt_check_flags(const PromptOptions *flags, Error *err) {
    if ((flags->prompt != NULL) + (flags->prompt_ids != NULL) + (flags->input != NULL) != 1)
        return error_input(err, "give exactly one of --prompt TEXT, --prompt-ids 1,2,3 and --input FILE");
    return prompt_check_sampling(flags, err);
}

bool prompt_check_sampling(const PromptOptions *flags, Error *err) {
    if (!check_options(flags, err))
        return false;
    if (!flags->input && flags->temperature == 0 &&
        (flags->top_k > 0 || flags->top_p < 1 || flags->typical_p < 1 || flags->seed.given))
        log_line("warning: --top-k, --top-p, --typical-p and --seed change nothing until --temperature is "
                 "above 0%s",
                 flags->given.temperature ? "" : ", or --sampling-defaults model makes it so");
    return true;
}

/* Where one of a prompt's lists of ids goes. */
typedef struct {
    const char *name;
    int32_t **ids;
    size_t *count;
} IdList;

static IdList prompt_ids_of(Prompt *prompt) {
    return (IdList){"the prompt's ids", &prompt->ids, &prompt->request.prompt_id_count};
}

static IdList stop_ids_of(Prompt *prompt) {
    return (IdList){"the stop token ids", &prompt->stop_ids, &prompt->request.stop_token_id_count};
}

static bool reserve_ids(IdList list, size_t count, Error *err) {
    *list.ids = calloc(count + 1, sizeof **list.ids);
    return *list.ids || error_no_memory(err);
}

static bool add_id(IdList list, double id, Error *err) {
    if (id < 0 || id > INT32_MAX || id != floor(id))
        return error_input(err,
                           "item %zu of %s is no token id. They are whole numbers from 0 up, as in 1,2,3",
                           *list.count + 1, list.name);
    (*list.ids)[(*list.count)++] = (int32_t)id;
    return true;
}

/* "1,2,3", "1 2 3" or "[1, 2, 3]". */
static bool parse_ids(const char *text, IdList list, Error *err) {
    if (!reserve_ids(list, strlen(text), err))
        return false;
    for (const char *at = text + strspn(text, "[" ID_SEPARATORS); at[strspn(at, "]" ID_SEPARATORS)];) {
        char *end;
        long long id = strtoll(at, &end, 10);
        if (!add_id(list, end != at && strchr("]" ID_SEPARATORS, *end) ? (double)id : -1, err))
            return false;
        at = end + strspn(end, ID_SEPARATORS);
    }
    return true;
}

static unsigned list_left_out(const PromptOptions *options) {
    return (options->given.max_tokens ? 0 : LLM_LEFT_OUT_MAX_TOKENS) |
           (options->given.temperature ? 0 : LLM_LEFT_OUT_TEMPERATURE) |
           (options->given.top_k ? 0 : LLM_LEFT_OUT_TOP_K) | (options->given.top_p ? 0 : LLM_LEFT_OUT_TOP_P) |
           (options->given.typical_p ? 0 : LLM_LEFT_OUT_TYPICAL_P) |
           (options->given.repetition_penalty ? 0 : LLM_LEFT_OUT_REPETITION_PENALTY);
}

/* Completes `request`, which may have its ids or the size of its text already. */
static bool finish_request(Prompt *prompt, Error *err) {
    const PromptOptions *options = &prompt->options;
    LlmRequest *request = &prompt->request;
    if ((options->prompt_ids && !parse_ids(options->prompt_ids, prompt_ids_of(prompt), err)) ||
        (options->stop_token_ids && !parse_ids(options->stop_token_ids, stop_ids_of(prompt), err)))
        return false;
    if ((options->prompt != NULL) + (prompt->ids != NULL) + (prompt->messages != NULL) != 1)
        return error_input(err, "give exactly one of \"prompt\", \"prompt_ids\" and \"messages\"");
    if (prompt->ids && request->prompt_id_count == 0)
        return error_input(err, "the prompt has no ids. Give at least one");
    request->prompt = options->prompt;
    request->prompt_ids = prompt->ids;
    request->messages = prompt->messages;
    request->max_tokens = options->max_tokens;
    request->timeout_ms = (int)ceilf(options->timeout * 1000);
    request->repetition_penalty = options->repetition_penalty;
    request->frequency_penalty = options->frequency_penalty;
    request->presence_penalty = options->presence_penalty;
    request->temperature = options->temperature;
    request->top_k = options->top_k;
    request->top_p = options->top_p;
    request->typical_p = options->typical_p;
    request->left_out = list_left_out(options);
    request->seed = options->seed.value;
    request->has_seed = options->seed.given;
    request->stop = options->stop.items;
    request->stop_count = options->stop.count;
    request->stop_token_ids = prompt->stop_ids;
    request->keep_special_tokens = !options->skip_special_tokens;
    request->ignore_eos = options->ignore_eos;
    request->top_logprobs = options->top_logprobs;
    request->prompt_logprobs = options->prompt_logprobs;
    return check_options(options, err);
}

bool prompt_from_flags(const PromptOptions *flags, Prompt *out, Error *err) {
    *out = (Prompt){.request = LLM_REQUEST_INIT, .options = *flags};
    return finish_request(out, err);
}

static bool keep_conversation(const json_t *conversation, Prompt *prompt, Error *err) {
    prompt->messages = json_dumps(conversation, JSON_COMPACT);
    return prompt->messages || error_no_memory(err);
}

bool prompt_from_messages(const PromptOptions *flags, const json_t *messages, Prompt *out, Error *err) {
    *out = (Prompt){.request = LLM_REQUEST_INIT, .options = *flags};
    return keep_conversation(messages, out, err) && finish_request(out, err);
}

/* ---- Lines of --input ---- */

static bool read_conversation(Prompt *prompt, Error *err) {
    json_t *conversation = json_object(), *value;
    bool ok = true;
    const char *key;
    json_object_foreach(prompt->line, key, value) {
        if (ok && !json_is_null(value) && conversation_has_key(key))
            ok = json_member(prompt->line, "messages")
                     ? json_object_set(conversation, key, value) == 0 || error_no_memory(err)
                     : error_input(err, "\"%s\" applies only to \"messages\". Remove it", key);
    }
    ok = ok && (json_object_size(conversation) == 0 || keep_conversation(conversation, prompt, err));
    json_decref(conversation);
    return ok;
}

static const Option *find_key(const char *key, Error *err) {
    Suggestion suggestion = {.name = key, .length = strlen(key)};
    for (const Option *option = PROMPT_OPTIONS; option < PROMPT_OPTIONS + PROMPT_OPTION_COUNT; option++) {
        if (option->offset >= offsetof(PromptOptions, input))
            continue;
        if (option_is_named(option, key, suggestion.length))
            return option;
        suggestion_offer(&suggestion, option->name);
    }
    suggestion_offer(&suggestion, "messages");
    if (suggestion.nearest)
        error_input(err, "unknown key \"%.80s\". Did you mean %s?", key, suggestion.nearest);
    else
        error_input(err, "unknown key \"%.80s\". The keys are \"id\" and the options that --help lists", key);
    return NULL;
}

static bool takes_ids(const Option *option) {
    return option->offset == offsetof(PromptOptions, prompt_ids) ||
           option->offset == offsetof(PromptOptions, stop_token_ids);
}

static bool read_scalar(const Option *option, const json_t *value, Prompt *prompt, Error *err) {
    if (json_is_string(value)) {
        const char *text = json_string_value(value);
        if (option->offset == offsetof(PromptOptions, prompt))
            prompt->request.prompt_size = json_string_length(value);
        else if (strlen(text) != json_string_length(value))
            return error_input(err, "it cannot hold a NUL");
        return option_parse(option, text, &prompt->options, err);
    }
    if (option->kind == OPTION_BORROWED || option->kind == OPTION_LIST)
        return error_input(err, "it must be %s", takes_ids(option) ? "a list" : "a string");
    if (option->kind == OPTION_UINT64 && json_is_real(value) && json_real_value(value) > 0x1p53)
        return error_input(err, "a number this large loses digits in JSON. Put it in quotes");

    char text[32] = "";
    if (json_is_real(value))
        snprintf(text, sizeof text, "%.16g", json_real_value(value));
    else if (json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY) >= sizeof text)
        return error_input(err, "it must be a single value");
    return option_parse(option, text, &prompt->options, err);
}

static bool read_ids(const Option *option, const json_t *value, Prompt *prompt, Error *err) {
    bool is_prompt = option->offset == offsetof(PromptOptions, prompt_ids);
    IdList list = is_prompt ? prompt_ids_of(prompt) : stop_ids_of(prompt);
    if (!is_prompt)
        prompt->options.stop_token_ids = NULL; /* the line's list replaces the flag's */
    bool ok = reserve_ids(list, json_array_size(value), err);
    for (size_t i = 0; ok && i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        ok = add_id(list, json_is_number(item) ? json_number_value(item) : -1, err);
    }
    return ok;
}

static bool read_value(const Option *option, const json_t *value, Prompt *prompt, Error *err) {
    if (json_is_array(value) && takes_ids(option))
        return read_ids(option, value, prompt, err);
    if (option->kind == OPTION_LIST)
        prompt->options.stop.count = 0; /* the line's list replaces the flags' */
    if (!json_is_array(value) || option->kind != OPTION_LIST)
        return read_scalar(option, value, prompt, err);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!read_scalar(option, json_array_get(value, i), prompt, err))
            return false;
    return true;
}

bool prompt_from_line(const PromptOptions *flags, const char *line, Prompt *out, Error *err) {
    *out = (Prompt){.request = LLM_REQUEST_INIT, .options = *flags};
    if (*line != '{')
        return error_input(err, "each line must hold one JSON object, such as {\"prompt\": \"Hello\"}");
    Bytes text = {(char *)line, strlen(line)};
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS, .most_values = text.size, .most_depth = INT_MAX};
    out->line = json_parse_within(text.data, text.size, "the request", &rules, err);
    if (!out->line || (json_member(out->line, "id") && !json_find_text(text, "id", &out->id, err)))
        return false;
    bool given[PROMPT_OPTION_COUNT] = {0};
    const char *key;
    const json_t *value;
    json_object_foreach(out->line, key, value) {
        if (json_is_null(value) || strcmp(key, "id") == 0 || conversation_has_key(key))
            continue;
        const Option *option = find_key(key, err);
        if (!option)
            return false;
        if (given[option - PROMPT_OPTIONS])
            return error_input(err, "\"%s\" is given twice. Keep one", key);
        given[option - PROMPT_OPTIONS] = true;
        option_mark_given(option, &out->options);
        if (!read_value(option, value, out, err))
            return error_context(err, "%s", key);
    }
    return read_conversation(out, err) && finish_request(out, err);
}

void prompt_free(Prompt *prompt) {
    free(prompt->messages);
    free(prompt->ids);
    free(prompt->stop_ids);
    json_decref(prompt->line);
    *prompt = (Prompt){0};
}
