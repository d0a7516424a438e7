#include "checkpoint/adapter/lora_config.h"

#include "checkpoint/config.h"
#include "checkpoint/store.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MERGE_IT "Merge the adapter with PEFT's merge_and_unload(), and serve the result"

/* Any other key must be off or empty, since each variant of LoRA has come with a key of its own. */
static const char *const KNOWN_KEYS[] = {
    /* Those that are read */
    "peft_type", "peft_version", "task_type", "base_model_name_or_path", "revision", "r", "lora_alpha",
    "use_rslora", "rank_pattern", "alpha_pattern", "init_lora_weights", "target_modules", "exclude_modules",
    "target_parameters", "layers_to_transform", "modules_to_save",
    /* Those whose effect shows in the tensors */
    "bias", "fan_in_fan_out", "ensure_weight_tying", "layers_pattern", "modules_to_tie",
    "target_modules_to_tie",
    /* Those for training and loading, and the options of variants that are switched on elsewhere */
    "lora_dropout", "inference_mode", "auto_mapping", "runtime_config", "merge_weights", "megatron_core",
    "qalora_group_size", "velora_config", "eva_config", "loftq_config", "corda_config", "astra_config",
    "lora_ga_config"};

/* The others, such as PiSSA, take their first factors out of the base model's weights. */
static const char *const PLAIN_STARTS[] = {"gaussian", "eva", "orthogonal", "nora", "mica"};

static bool is_among(const char *word, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(word, words[i]) == 0)
            return true;
    return false;
}

static bool is_set(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

static StoredText printable(const char *text) {
    return stored_text(text, strlen(text));
}

static void refuse_variants(ConfigReader *reader) {
    const char *type = key_text(reader, "peft_type", NULL),
               *task = key_text(reader, "task_type", "CAUSAL_LM");
    if (!type)
        key_fail(reader, "\"peft_type\" is missing. Use the config that PEFT saved with the adapter");
    else if (strcasecmp(type, "LORA") != 0)
        key_fail(reader, "the \"peft_type\" \"%s\" is not supported; LORA is", printable(type).text);
    if (strcasecmp(task, "CAUSAL_LM") != 0)
        key_fail(reader, "the \"task_type\" \"%s\" is not supported; CAUSAL_LM is", printable(task).text);
    if (key_flag(reader, "use_dora", false))
        key_fail(reader, "DoRA (\"use_dora\") is not supported. " MERGE_IT);
    const char *start = json_string_value(key_find(reader, "init_lora_weights")), *key;
    if (start && !is_among(start, PLAIN_STARTS, COUNT_OF(PLAIN_STARTS)))
        key_fail(reader,
                 "an adapter whose \"init_lora_weights\" is %s belongs to changed base weights, and is not "
                 "supported. Save it as plain LoRA, with PEFT's path_initial_model_for_weight_conversion",
                 printable(start).text);
    json_t *value;
    json_object_foreach((json_t *)reader->object, key, value) {
        if (is_set(value) && key[0] != '_' && !is_among(key, KNOWN_KEYS, COUNT_OF(KNOWN_KEYS)))
            key_fail(reader,
                     "\"%s\" is not supported. " MERGE_IT ", or remove the key if it changes no answer",
                     printable(key).text);
    }
}

static bool is_alpha(const json_t *value) {
    return json_is_number(value) && fabs(json_number_value(value)) < 1e30;
}

static bool is_rank(const json_t *value) {
    double rank = json_number_value(value);
    return rank == floor(rank) && rank >= 1 && rank <= LORA_MAX_RANK;
}

static bool is_layer(const json_t *value) {
    return json_is_number(value) && json_number_value(value) == floor(json_number_value(value));
}

static bool is_name(const json_t *value) {
    return json_is_string(value);
}

static bool maps_to(json_t *object, bool (*is_valid)(const json_t *)) {
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (!is_valid(json_object_iter_value(at)))
            return false;
    return !object || json_is_object(object);
}

static void read_sizes(ConfigReader *reader, LoraConfig *config) {
    enum { USUAL_RANK = 8, USUAL_ALPHA = 8 };
    config->rank = key_integer(reader, "r", USUAL_RANK, 1, LORA_MAX_RANK);
    config->rank_stabilized = key_flag(reader, "use_rslora", false);
    const json_t *alpha = key_find(reader, "lora_alpha");
    config->alpha = alpha ? json_number_value(alpha) : USUAL_ALPHA;
    if (alpha && !is_alpha(alpha))
        key_fail(reader, "\"lora_alpha\" must be a finite number");
    if (!maps_to(json_member(reader->object, "rank_pattern"), is_rank))
        key_fail(reader, "\"rank_pattern\" must give each pattern a whole number from 1 to %d",
                 LORA_MAX_RANK);
    if (!maps_to(json_member(reader->object, "alpha_pattern"), is_alpha))
        key_fail(reader, "\"alpha_pattern\" must give each pattern a finite number");
    patterns_read(reader, "rank_pattern", &config->ranks);
    patterns_read(reader, "alpha_pattern", &config->alphas);
}

/* NULL where the key is absent, and after a fault. */
static const json_t *key_list(ConfigReader *reader, const char *key, bool (*is_valid)(const json_t *),
                              const char *items) {
    const json_t *list = key_find(reader, key);
    bool ok = !list || (json_is_array(list) && json_array_size(list) <= PATTERNS_MAX);
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = is_valid(json_array_get(list, i));
    if (!ok)
        key_fail(reader, "\"%s\" must be a list of at most %d %s", key, PATTERNS_MAX, items);
    return reader->ok ? list : NULL;
}

static void read_ends(ConfigReader *reader, const char *key, ModuleChoice *out) {
    const json_t *list = key_list(reader, key, is_name, "names");
    out->ends = json_object();
    for (size_t i = 0; reader->ok && i < json_array_size(list); i++)
        if (json_object_set_new(out->ends, json_string_value(json_array_get(list, i)), json_true()))
            reader->ok = error_no_memory(reader->err);
}

static void read_choice(ConfigReader *reader, const char *key, ModuleChoice *out) {
    if (json_is_string(key_find(reader, key)))
        patterns_read(reader, key, &out->pattern);
    else
        read_ends(reader, key, out);
}

/* Releases before 0.18 do not state their version. */
static bool is_before_0_19(const char *version) {
    return !version || (strncmp(version, "0.", 2) == 0 && strtol(version + 2, NULL, 10) < 19);
}

bool lora_config_read(const char *folder, LoraConfig *out, Error *err) {
    *out = (LoraConfig){0};
    if (!path_join(&out->path, folder, LORA_CONFIG_FILE, err))
        return false;
    if (!file_exists(out->path.text))
        return error_input(err, "%s is missing. Copy it from the adapter, or give --adapter off",
                           out->path.text);
    out->object = json_read_object(out->path.text, CONFIG_MAX_BYTES, err);
    if (!out->object)
        return false;
    ConfigReader reader = {.object = out->object, .err = err, .ok = true};
    refuse_variants(&reader);
    read_sizes(&reader, out);
    read_choice(&reader, "target_modules", &out->targets);
    read_choice(&reader, "exclude_modules", &out->excluded);
    read_ends(&reader, "target_parameters", &out->parameters);
    key_list(&reader, "modules_to_save", is_name, "names");
    if (!is_layer(key_find(&reader, "layers_to_transform")))
        key_list(&reader, "layers_to_transform", is_layer, "numbers");
    out->base = key_text(&reader, "base_model_name_or_path", "");
    out->revision = key_text(&reader, "revision", "");
    out->predates_expert_swap = is_before_0_19(key_text(&reader, "peft_version", NULL));
    return reader.ok || error_context(err, "%s", out->path.text);
}

static void choice_free(ModuleChoice *choice) {
    json_decref(choice->ends);
    patterns_free(&choice->pattern);
}

void lora_config_free(LoraConfig *config) {
    patterns_free(&config->ranks);
    patterns_free(&config->alphas);
    choice_free(&config->targets);
    choice_free(&config->excluded);
    choice_free(&config->parameters);
    json_decref(config->object);
}

bool lora_config_size(const LoraConfig *config, const char *name, LoraSize *out, Error *err) {
    const json_t *own_rank, *own_alpha;
    if (!patterns_find(&config->ranks, name, &own_rank, err) ||
        !patterns_find(&config->alphas, name, &own_alpha, err))
        return error_context(err, "%s", config->path.text);
    double rank = own_rank ? json_number_value(own_rank) : config->rank;
    double alpha = own_alpha ? json_number_value(own_alpha) : config->alpha;
    *out = (LoraSize){(int)rank, (float)(alpha / (config->rank_stabilized ? sqrt(rank) : rank))};
    return true;
}

static bool has_end(const ModuleChoice *choice, const char *name) {
    while (!json_object_get(choice->ends, name)) {
        const char *dot = strchr(name, '.');
        if (!dot)
            return false;
        name = dot + 1;
    }
    return true;
}

static bool transforms_layer(const LoraConfig *config, int layer) {
    const json_t *layers = json_member(config->object, "layers_to_transform");
    if (json_is_number(layers))
        return json_number_value(layers) == layer;
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (json_number_value(json_array_get(layers, i)) == layer)
            return true;
    return json_array_size(layers) == 0;
}

bool lora_config_targets(const LoraConfig *config, const char *module, int layer, bool *out, Error *err) {
    const json_t *targeted, *excluded;
    if (!patterns_find(&config->targets.pattern, module, &targeted, err) ||
        !patterns_find(&config->excluded.pattern, module, &excluded, err))
        return error_context(err, "%s", config->path.text);
    const char *shorthand = json_string_value(json_member(config->object, "target_modules"));
    bool takes_all = shorthand && strcasecmp(shorthand, "all-linear") == 0;
    bool listed = json_object_get(config->targets.ends, module) ||
                  (has_end(&config->targets, module) && transforms_layer(config, layer));
    *out = (takes_all || targeted || listed) && !excluded && !has_end(&config->excluded, module);
    return true;
}

bool lora_config_targets_parameter(const LoraConfig *config, const char *parameter) {
    return has_end(&config->parameters, parameter);
}

/* PEFT compares these with the end of a name, whether or not a dot comes before. */
bool lora_config_copies(const LoraConfig *config, const char *module) {
    const json_t *list = json_member(config->object, "modules_to_save");
    size_t length = strlen(module);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *end = json_string_value(json_array_get(list, i));
        if (strlen(end) <= length && strcmp(module + length - strlen(end), end) == 0)
            return true;
    }
    return false;
}
