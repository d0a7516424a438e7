/* PEFT's adapter_config.json. A module's name here is PEFT's, such as "model.layers.0.self_attn.q_proj". */
#pragma once

#include "checkpoint/adapter/patterns.h"
#include "common/file.h"

#define LORA_CONFIG_FILE "adapter_config.json"

enum { LORA_MAX_RANK = 16384 };

/* Modules that the config gives as a list of the ends of their names, or as one pattern. */
typedef struct {
    json_t *ends; /* an object, as a set */
    ModulePatterns pattern;
} ModuleChoice;

typedef struct {
    Path path;
    json_t *object;
    const char *base, *revision; /* "" where it names none */
    int rank;
    double alpha;
    bool rank_stabilized;
    bool predates_expert_swap; /* PEFT before 0.19 exchanged the inputs and outputs of most stacked experts */
    ModulePatterns ranks, alphas;
    ModuleChoice targets, excluded, parameters;
} LoraConfig;

/* Refuses, by name, whatever would change the maths and is not built. Whatever the result, end with
 * lora_config_free. */
bool lora_config_read(const char *folder, LoraConfig *out, Error *err);

void lora_config_free(LoraConfig *config);

typedef struct {
    int rank;
    float scale;
} LoraSize;

/* For a module, or for a parameter that "target_parameters" names. */
bool lora_config_size(const LoraConfig *config, const char *name, LoraSize *out, Error *err);

/* Whether PEFT gives factors to a module of that layer. */
bool lora_config_targets(const LoraConfig *config, const char *module, int layer, bool *out, Error *err);

/* Whether it gives them to a parameter, such as "model.layers.0.mlp.experts.down_proj". */
bool lora_config_targets_parameter(const LoraConfig *config, const char *parameter);

/* Whether "modules_to_save" gave the module a copy of its own to train. */
bool lora_config_copies(const LoraConfig *config, const char *module);
