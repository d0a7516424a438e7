#include "cli/prompt.h"

#include "common/file.h"
#include "common/log.h"
#include "common/tensor/sampling.h"
#include "proto/wire.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ID_SEPARATORS ", \t\r\n"

static bool check_options(const PromptOptions *options, Error *err) {
    if ((options->top_logprobs || options->prompt_logprobs) && !options->json)
        return error_input(err, "log-probabilities are printed only in JSON. Add --json");
    if (options->tool_choice && !options->json)
        return error_input(err, "tool calls are printed only in JSON. Add --json");
    if ((options->json_schema != NULL) + (options->regex != NULL) + (options->choice.count > 0) > 1)
        return error_input(err, "give only one of --json-schema, --regex and --choice");
    Sampling sampling = {.temperature = options->temperature,
                         .top_k = options->top_k,
                         .top_p = options->top_p,
                         .min_p = options->min_p,
                         .typical_p = options->typical_p,
                         .repetition_penalty = options->repetition_penalty,
                         .frequency_penalty = options->frequency_penalty,
                         .presence_penalty = options->presence_penalty};
    return sampling_check(&sampling, err);
}

bool prompt_check_flags(const PromptOptions *flags, Error *err) {
    if ((flags->prompt != NULL) + (flags->prompt_ids != NULL) + (flags->input != NULL) != 1)
        return error_input(err, "give exactly one of --prompt TEXT, --prompt-ids 1,2,3 and --input FILE");
    if (flags->output && !flags->input)
        return error_input(err, "--output saves the answers to --input. For one prompt, redirect stdout");
    if (flags->output && strcmp(flags->output, "-") == 0)
        return error_input(err, "--output needs a file. Leave it out to print the answers");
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
    if (!flags->input && flags->temperature == 0 && flags->min_p > 0)
        log_line("warning: --min-p changes nothing until --temperature is above 0");
    return true;
}

bool prompt_read_schema(PromptOptions *flags, char **text, Error *err) {
    Bytes file = {0};
    if (!flags->json_schema)
        return true;
    if (!file_read_text(flags->json_schema, WIRE_MAX_CONSTRAINT_BYTES, &file, err))
        return error_context(err, "--json-schema");
    JsonRules rules = {.extras = JSON_HUGE_INTEGERS, .most_values = file.size + 1, .most_depth = INT_MAX};
    json_t *schema = json_parse_within(file.data, file.size, flags->json_schema, &rules, err);
    flags->json_schema = *text = file.data;
    json_decref(schema);
    return schema != NULL;
}

IdList prompt_ids_of(Prompt *prompt) {
    return (IdList){"the prompt's ids", &prompt->ids, &prompt->request.prompt_id_count};
}

IdList prompt_stop_ids_of(Prompt *prompt) {
    return (IdList){"the stop token ids", &prompt->stop_ids, &prompt->request.stop_token_id_count};
}

bool prompt_reserve_ids(IdList list, size_t count, Error *err) {
    *list.ids = calloc(count + 1, sizeof **list.ids);
    return *list.ids || error_no_memory(err);
}

bool prompt_add_id(IdList list, double id, Error *err) {
    if (id < 0 || id > INT32_MAX || id != floor(id))
        return error_input(err,
                           "item %zu of %s is no token id. They are whole numbers from 0 up, as in 1,2,3",
                           *list.count + 1, list.name);
    (*list.ids)[(*list.count)++] = (int32_t)id;
    return true;
}

/* "1,2,3", "1 2 3" or "[1, 2, 3]". */
static bool parse_ids(const char *text, IdList list, Error *err) {
    if (!prompt_reserve_ids(list, strlen(text), err))
        return false;
    for (const char *at = text + strspn(text, "[" ID_SEPARATORS); at[strspn(at, "]" ID_SEPARATORS)];) {
        char *end;
        long long id = strtoll(at, &end, 10);
        if (!prompt_add_id(list, end != at && strchr("]" ID_SEPARATORS, *end) ? (double)id : -1, err))
            return false;
        at = end + strspn(end, ID_SEPARATORS);
    }
    return true;
}

bool prompt_reserve_biases(Prompt *prompt, size_t count, Error *err) {
    prompt->request.biases = prompt->biases = calloc(count + 1, sizeof *prompt->biases);
    return prompt->biases || error_no_memory(err);
}

bool prompt_add_bias(Prompt *prompt, long long id, double amount, Error *err) {
    if (id < 0 || id > INT32_MAX || isnan(amount))
        return error_input(
            err,
            "item %zu of the biases is not a token id with a number. Write them as 7=-100,9=2.5, "
            "or in a line as {\"7\": -100}",
            prompt->request.bias_count + 1);
    prompt->biases[prompt->request.bias_count++] = (LlmBias){(int32_t)id, (float)amount};
    return true;
}

/* "7=-100,9=2.5" */
static bool parse_biases(const char *text, Prompt *prompt, Error *err) {
    if (!prompt_reserve_biases(prompt, strlen(text), err))
        return false;
    for (const char *at = text; *at;) {
        char *sign, *end = NULL;
        long long id = strtoll(at, &sign, 10);
        double amount = sign != at && *sign == '=' ? strtod(sign + 1, &end) : NAN;
        bool is_sound = end && end != sign + 1 && strchr(ID_SEPARATORS, *end);
        if (!prompt_add_bias(prompt, id, is_sound ? amount : NAN, err) || !is_sound)
            return false;
        at = end + strspn(end, ID_SEPARATORS);
    }
    return true;
}

/* Any word but the three is a tool's name. */
static void choose_tools(const char *const *choice, LlmRequest *request) {
    static const char *const WORDS[] = {
        [LLM_TOOLS_NONE] = "none", [LLM_TOOLS_AUTO] = "auto", [LLM_TOOLS_REQUIRED] = "required"};
    for (request->tool_choice = LLM_TOOLS_NONE; request->tool_choice <= LLM_TOOLS_REQUIRED;
         request->tool_choice++)
        if (strcmp(*choice, WORDS[request->tool_choice]) == 0)
            return;
    request->tool_choice = LLM_TOOLS_REQUIRED;
    request->allowed_tools = choice;
    request->allowed_tool_count = 1;
    request->single_call = true;
}

static bool add_wishes(Prompt *prompt, Error *err) {
    const PromptOptions *options = &prompt->options;
    LlmRequest *request = &prompt->request;
    request->json_schema = options->json_schema;
    request->regex = options->regex;
    request->choices = options->choice.items;
    request->choice_count = options->choice.count;
    request->min_p = options->min_p;
    request->min_tokens = options->min_tokens;
    request->cache_salt = options->cache_salt;
    request->priority = options->priority;
    request->separate_thoughts = options->separate_thoughts;
    if (options->tool_choice)
        choose_tools(&options->tool_choice, request);
    return !options->logit_bias || parse_biases(options->logit_bias, prompt, err);
}

static unsigned list_left_out(const PromptOptions *options) {
    return (options->given.max_tokens ? 0 : LLM_LEFT_OUT_MAX_TOKENS) |
           (options->given.temperature ? 0 : LLM_LEFT_OUT_TEMPERATURE) |
           (options->given.top_k ? 0 : LLM_LEFT_OUT_TOP_K) | (options->given.top_p ? 0 : LLM_LEFT_OUT_TOP_P) |
           (options->given.min_p ? 0 : LLM_LEFT_OUT_MIN_P) |
           (options->given.typical_p ? 0 : LLM_LEFT_OUT_TYPICAL_P) |
           (options->given.repetition_penalty ? 0 : LLM_LEFT_OUT_REPETITION_PENALTY);
}

bool prompt_finish(Prompt *prompt, Error *err) {
    const PromptOptions *options = &prompt->options;
    LlmRequest *request = &prompt->request;
    if ((options->prompt_ids && !parse_ids(options->prompt_ids, prompt_ids_of(prompt), err)) ||
        (options->stop_token_ids && !parse_ids(options->stop_token_ids, prompt_stop_ids_of(prompt), err)))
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
    return check_options(options, err) && add_wishes(prompt, err);
}

bool prompt_from_flags(const PromptOptions *flags, Prompt *out, Error *err) {
    *out = (Prompt){.request = LLM_REQUEST_INIT, .options = *flags};
    return prompt_finish(out, err);
}

bool prompt_keep_conversation(const json_t *conversation, Prompt *prompt, Error *err) {
    prompt->messages = json_dumps(conversation, JSON_COMPACT);
    return prompt->messages || error_no_memory(err);
}

bool prompt_from_messages(const PromptOptions *flags, const json_t *messages, Prompt *out, Error *err) {
    *out = (Prompt){.request = LLM_REQUEST_INIT, .options = *flags};
    return prompt_keep_conversation(messages, out, err) && prompt_finish(out, err);
}

void prompt_free(Prompt *prompt) {
    free(prompt->messages);
    free(prompt->schema);
    free(prompt->biases);
    free(prompt->ids);
    free(prompt->stop_ids);
    json_decref(prompt->line);
    *prompt = (Prompt){0};
}
