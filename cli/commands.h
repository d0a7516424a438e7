/* The subcommands of llm-cluster, each in the file of its name. */
#pragma once

#include "common/settings/settings.h"

typedef struct {
    const char *name;
    const char *brief;
    Usage usage;
    bool is_service;     /* nothing that befalls its log may stop it */
    size_t options_size; /* of the struct that the usage's options describe, which `run` gets */
    bool (*run)(const Settings *settings, const void *options, Error *err);
} Command;

extern const Command RUN_COMMAND, GENERATE_COMMAND, CHAT_COMMAND, SERVE_COMMAND, STATUS_COMMAND,
    TOKENIZE_COMMAND, PERPLEXITY_COMMAND, BENCH_COMMAND, INSPECT_COMMAND, PLAN_COMMAND, RESHARD_COMMAND,
    QUANTIZE_COMMAND, DOCTOR_COMMAND, KEYGEN_COMMAND, SCALE_COMMAND, LOAD_COMMAND, UNLOAD_COMMAND;
