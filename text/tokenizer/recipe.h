/* One description of a tokenizer, whichever files it came from. */
#pragma once

#include "text/files.h"
#include "json/json.h"

/* Starts as {0}, and owns its JSON. */
typedef struct {
    const char *source;   /* the files that `pipeline` came from, for messages */
    json_t *pipeline;     /* in the form of tokenizer.json; NULL where the files hold no tokenizer */
    json_t *added_tokens; /* a list of those from every file, with distinct contents, in order of id */
    json_t *config;       /* tokenizer_config.json, with its class's defaults; never NULL beside a pipeline */
    bool add_bos, add_eos; /* put the config's bos_token and eos_token around a prompt */
    bool guesses_eos; /* no file names the config's eos_token: it is the default of the tokenizer's kind */
} Recipe;
