/* What the coordinator needs of the model being served. It is counted because a thread may still be
 * encoding with it when the last replica leaves. Only the main thread retains and releases. */
#pragma once

#include "coordinator/defaults.h"
#include "text/calls/calls.h"

typedef struct {
    Tokenizer *tokenizer;
    Chat *chat;
    Dialect *dialect;
    int32_t *end_tokens; /* a replica of version 0.1 names none */
    size_t end_token_count;
    Defaults defaults;
    Error defaults_failure; /* of kind ERROR_NONE where they could be read */
    int references;
} TextModel;

/* `tool_format` is empty where it is to be detected. */
TextModel *model_create(const Wire__Join *join, const char *tool_format, Error *err);
TextModel *model_retain(TextModel *model);

bool model_ends_at(const TextModel *model, int32_t id);

/* Accepts NULL. */
void model_release(TextModel *model);
