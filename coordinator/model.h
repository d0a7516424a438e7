/* The tokenizer and chat template of the model being served. It is counted because a thread may still be
 * encoding with it when the last replica leaves. Only the main thread retains and releases. */
#pragma once

#include "proto/wire.h"
#include "text/chat.h"

typedef struct {
    Tokenizer *tokenizer;
    Chat *chat;
    int references;
} Model;

Model *model_create(const Wire__Join *join, Error *err);
Model *model_retain(Model *model);

/* Accepts NULL. */
void model_release(Model *model);
