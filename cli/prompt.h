/* One request of `run`, `generate` or `chat`, from flags, a line of --input or messages. */
#pragma once

#include "client/llmclient.h"
#include "common/settings/option.h"
#include "json/json.h"

typedef struct {
    const char *prompt, *prompt_ids;
    int max_tokens; /* -1: the rest of the context */
    float temperature, top_p, min_p, typical_p, repetition_penalty, frequency_penalty, presence_penalty;
    int top_k, min_tokens, priority;
    const char *logit_bias, *cache_salt;
    const char *json_schema; /* a file's name until prompt_read_schema, and then JSON */
    const char *regex;
    OptionList choice;
    const char *tool_choice;
    bool separate_thoughts;
    OptionalUint64 seed;
    OptionList stop;
    const char *stop_token_ids;
    bool ignore_eos, skip_special_tokens;
    int top_logprobs;
    bool prompt_logprobs;
    float timeout;
    struct {
        bool max_tokens, temperature, top_k, top_p, min_p, typical_p, repetition_penalty;
    } given; /* the model's own defaults may fill in the others */

    /* These belong to the whole command, and a line cannot set them. */
    const char *input, *output, *system;
    bool json;
} PromptOptions;

/* `chat` takes all but the first few, and one more. */
enum {
    PROMPT_OPTION_COUNT = 31,
    CHAT_FIRST_OPTION = 5,
    CHAT_OPTION_COUNT = PROMPT_OPTION_COUNT + 1 - CHAT_FIRST_OPTION
};
extern const Option PROMPT_OPTIONS[PROMPT_OPTION_COUNT + 1];

/* Starts as {0}. Free it even if filling it failed. `request` points into it, so it must not move. */
typedef struct {
    LlmRequest request;
    PromptOptions options;
    int32_t *ids, *stop_ids;
    LlmBias *biases;
    char *messages, *schema;
    json_t *line;
    Bytes id; /* as the line's text has it, so that a number keeps its digits; empty if there is none */
} Prompt;

/* Checks the flags that apply to every request. */
bool prompt_check_flags(const PromptOptions *flags, Error *err);

/* The same, but for where the prompt comes from. */
bool prompt_check_sampling(const PromptOptions *flags, Error *err);

/* Reads the file of --json-schema, if there is one, into `*text`, which the caller frees. The flag then
 * points there. */
bool prompt_read_schema(PromptOptions *flags, char **text, Error *err);

bool prompt_from_flags(const PromptOptions *flags, Prompt *out, Error *err);

/* The line's keys override `flags`. */
bool prompt_from_line(const PromptOptions *flags, const char *line, Prompt *out, Error *err);

bool prompt_from_messages(const PromptOptions *flags, const json_t *messages, Prompt *out, Error *err);

void prompt_free(Prompt *prompt);

/* ---- The steps of filling one, which flags and lines share ---- */

/* Where one of a prompt's lists of ids goes. */
typedef struct {
    const char *name;
    int32_t **ids;
    size_t *count;
} IdList;

IdList prompt_ids_of(Prompt *prompt);
IdList prompt_stop_ids_of(Prompt *prompt);

/* A list is reserved once, for at least as many as are then added. Adding fails on what is no token id, and
 * on an amount that is NAN. */
bool prompt_reserve_ids(IdList list, size_t count, Error *err);
bool prompt_add_id(IdList list, double id, Error *err);
bool prompt_reserve_biases(Prompt *prompt, size_t count, Error *err);
bool prompt_add_bias(Prompt *prompt, long long id, double amount, Error *err);

bool prompt_keep_conversation(const json_t *conversation, Prompt *prompt, Error *err);

/* Completes `request`, which may have its ids, its biases or the size of its text already. */
bool prompt_finish(Prompt *prompt, Error *err);
