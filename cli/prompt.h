/* One request of `run` or `generate`, from flags or from a line of --input. */
#pragma once

#include "client/llmclient.h"
#include "common/option.h"
#include "json/json.h"

typedef struct {
    const char *prompt, *prompt_ids;
    int max_tokens; /* -1: the rest of the context */
    float temperature, top_p, repetition_penalty, frequency_penalty, presence_penalty;
    int top_k;
    OptionalUint64 seed;
    OptionList stop;
    bool ignore_eos;
    int top_logprobs;
    bool prompt_logprobs;
    float timeout;

    /* These belong to the whole command, and a line cannot set them. */
    const char *input;
    bool json;
} PromptOptions;

enum { PROMPT_OPTION_COUNT = 17 };
extern const Option PROMPT_OPTIONS[PROMPT_OPTION_COUNT];

/* Starts as {0}. Free it even if filling it failed. `request` points into it, so it must not move. */
typedef struct {
    LlmRequest request;
    PromptOptions options;
    int32_t *ids;
    json_t *line;
} Prompt;

/* Checks the flags that apply to every request. */
bool prompt_check_flags(const PromptOptions *flags, Error *err);

bool prompt_from_flags(const PromptOptions *flags, Prompt *out, Error *err);

/* The line's keys override `flags`. */
bool prompt_from_line(const PromptOptions *flags, const char *line, Prompt *out, Error *err);

void prompt_free(Prompt *prompt);
