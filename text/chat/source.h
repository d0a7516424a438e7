/* Finds a model's chat templates among its files, wherever transformers saves them, or else among those
 * that we supply. */
#pragma once

#include "text/buffer.h"
#include "text/files.h"
#include "json/json.h"

typedef struct {
    const char *file; /* static; NULL if the model has no such template */
    Span text;
} ChatSource;

typedef struct {
    ChatSource plain, for_tools; /* those that transformers names "default" and "tool_use" */
    json_t *parsed;              /* or NULL; the caller releases it, after a failure too */
} ChatSources;

/* `config` is the tokenizer's. The texts are static, or belong to it, to `files` or to `out->parsed`. It
 * fails only where it has found no plain template. */
bool chat_sources_find(const TextFiles *files, const json_t *config, ChatSources *out, Error *err);
