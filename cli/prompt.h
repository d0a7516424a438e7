/* One request of `run`, `generate` or `chat`, from flags, a line of --input or messages. */
#pragma once

#include "client/llmclient.h"
#include "common/settings/option.h"
#include "json/json.h"

typedef struct {
    const char *prompt, *prompt_ids;
    int max_tokens; /* -1: the rest of the context */
    float temperature, top_p, typical_p, repetition_penalty, frequency_penalty, presence_penalty;
    int top_k;
    OptionalUint64 seed;
    OptionList stop;
    const char *stop_token_ids;
    bool ignore_eos, skip_special_tokens;
    int top_logprobs;
    bool prompt_logprobs;
    float timeout;
    struct {
        bool max_tokens, temperature, top_k, top_p, typical_p, repetition_penalty;
    } given; /* the model's own defaults may fill in the others */

    /* These belong to the whole command, and a line cannot set them. */
    const char *input, *system;
    bool json;
} PromptOptions;

/* `chat` takes all but the first few, and one more. */
enum {
    PROMPT_OPTION_COUNT = 20,
    CHAT_FIRST_OPTION = 3,
    CHAT_OPTION_COUNT = PROMPT_OPTION_COUNT + 1 - CHAT_FIRST_OPTION
};
extern const Option PROMPT_OPTIONS[PROMPT_OPTION_COUNT + 1];

/* Starts as {0}. Free it even if filling it failed. `request` points into it, so it must not move. */
typedef struct {
    LlmRequest request;
    PromptOptions options;
    int32_t *ids, *stop_ids;
    char *messages;
    json_t *line;
    Bytes id; /* as the line's text has it, so that a number keeps its digits; empty if there is none */
} Prompt;

/* Checks the flags that apply to every request. */
bool prompt_check_flags(const PromptOptions *flags, Error *err);

/* The same, but for where the prompt comes from. */
bool prompt_check_sampling(const PromptOptions *flags, Error *err);

bool prompt_from_flags(const PromptOptions *flags, Prompt *out, Error *err);

/* The line's keys override `flags`. */
bool prompt_from_line(const PromptOptions *flags, const char *line, Prompt *out, Error *err);

bool prompt_from_messages(const PromptOptions *flags, const json_t *messages, Prompt *out, Error *err);

void prompt_free(Prompt *prompt);
