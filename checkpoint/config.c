#include "checkpoint/config.h"

#include "checkpoint/keys.h"
#include "common/file.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static void read_sizes(ConfigReader *reader, Model *model) {
    model->layers = key_integer(reader, "num_hidden_layers n_layer", KEY_REQUIRED, 1, MODEL_MAX_LAYERS);
    model->prediction_layers = key_integer(reader, "num_nextn_predict_layers", 0, 0, MODEL_MAX_LAYERS);
    model->hidden = key_integer(reader, "hidden_size n_embd n_embed", KEY_REQUIRED, 1, MODEL_MAX_WIDTH);
    model->heads = key_integer(reader, "num_attention_heads n_head", KEY_REQUIRED, 1, MODEL_MAX_HEADS);
    model->vocabulary = key_integer(reader, "vocab_size", KEY_REQUIRED, 1, MODEL_MAX_VOCABULARY);
    model->context = key_integer(reader, "max_position_embeddings n_positions seq_length",
                                 model->family->context, 1, MODEL_MAX_CONTEXT);
    bool gated = model->family->names->parts[PART_GATE];
    model->mlp = key_integer(reader, "intermediate_size n_inner", gated ? KEY_REQUIRED : 4 * model->hidden, 1,
                             MODEL_MAX_WIDTH);
    model->kv_heads = model->heads;
    model->head_size = model->hidden / model->heads;
    if (model->family->qkv == QKV_APART) {
        int usual_size = model->family->head_size ? model->family->head_size : model->head_size;
        model->kv_heads = key_integer(reader, "num_key_value_heads", model->heads, 1, model->heads);
        model->head_size = key_integer(reader, "head_dim", usual_size, 1, MODEL_MAX_HEAD_SIZE);
    } else if (model->hidden % model->heads) {
        key_fail(reader, "the hidden size %d is not a multiple of the %d heads", model->hidden, model->heads);
    }
    if (model->head_size < 1 || model->head_size > MODEL_MAX_HEAD_SIZE)
        key_fail(reader, "heads have %d channels; from 1 to %d are supported", model->head_size,
                 MODEL_MAX_HEAD_SIZE);
    if (model->heads % model->kv_heads)
        key_fail(reader, "the %d heads are not a multiple of the %d in \"num_key_value_heads\"", model->heads,
                 model->kv_heads);
}

static void read_activation(ConfigReader *reader, const char *key, Model *model) {
    static const struct {
        const char *name;
        Activation function;
    } KNOWN[] = {{"silu", ACTIVATION_SILU},
                 {"swish", ACTIVATION_SILU},
                 {"gelu", ACTIVATION_GELU_ERF},
                 {"gelu_new", ACTIVATION_GELU_TANH},
                 {"gelu_fast", ACTIVATION_GELU_TANH},
                 {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
                 {"relu", ACTIVATION_RELU}};
    const char *name = key_text(reader, key, NULL);
    if (!name)
        return;
    for (size_t i = 0; i < COUNT_OF(KNOWN); i++) {
        if (strcasecmp(name, KNOWN[i].name) == 0) {
            model->activation = KNOWN[i].function;
            return;
        }
    }
    key_fail(reader, "\"%s\": \"%s\" is not supported; silu, gelu, gelu_new and relu are", key, name);
}

static void read_rope_scaling(ConfigReader *reader, Model *model) {
    Rope *rope = &model->rope;
    const char *type = key_text(reader, "rope_type type", "default");
    if (strcasecmp(type, "linear") == 0) {
        rope->scaling = ROPE_LINEAR;
    } else if (strcasecmp(type, "llama3") == 0) {
        rope->scaling = ROPE_LLAMA3;
        rope->low_factor = key_positive(reader, "low_freq_factor", KEY_REQUIRED, false);
        rope->high_factor = key_positive(reader, "high_freq_factor", KEY_REQUIRED, false);
        rope->original_context =
            key_integer(reader, "original_max_position_embeddings", model->context, 1, MODEL_MAX_CONTEXT);
        if (rope->high_factor < rope->low_factor)
            key_fail(reader, "\"high_freq_factor\" must not be below \"low_freq_factor\"");
    } else if (strcasecmp(type, "default") != 0) {
        key_fail(reader, "RoPE scaling of type \"%s\" is not supported; linear and llama3 are", type);
    } else if (key_find(reader, "full_attention sliding_attention")) {
        key_fail(reader, "\"rope_parameters\" that differ by layer type are not supported");
    } else if (key_find(reader, "factor") && !key_find(reader, "rope_type type")) {
        key_fail(reader, "RoPE scaling has a \"factor\" but no \"rope_type\". Add linear or llama3");
    }
    if (rope->scaling != ROPE_PLAIN)
        rope->factor = key_positive(reader, "factor", KEY_REQUIRED, false);
}

/* Returns the share of each head that rotates. */
static double read_rope(ConfigReader *reader, double usual_share, Model *model) {
    double theta = key_positive(reader, "rope_theta rotary_emb_base", 10000, false);
    double share = key_positive(reader, "rotary_pct partial_rotary_factor", usual_share, true);
    ConfigReader inner = *reader;
    inner.object = key_find(reader, "rope_scaling rope_parameters");
    if (inner.object && !json_is_object(inner.object))
        key_fail(&inner, "\"rope_scaling\" and \"rope_parameters\" must be objects");
    read_rope_scaling(&inner, model);
    /* A config that transformers 5 saved keeps these in "rope_parameters" even if scaling was added by hand.
     */
    inner.object = key_find(reader, "rope_parameters rope_scaling");
    model->rope.theta = key_positive(&inner, "rope_theta", theta, false);
    share = key_positive(&inner, "partial_rotary_factor", share, true);
    reader->ok = inner.ok;
    model->rope.channels = (int)(model->head_size * MIN(share, 2));
    return share;
}

static void read_bias(ConfigReader *reader, const char *key, PartSet parts, Model *model) {
    bool present = key_flag(reader, key, model->biases & parts);
    model->biases = present ? model->biases | parts : model->biases & ~parts;
}

/* An absent window is 4096, and a null one is none. */
static int read_window(ConfigReader *reader) {
    int fallback = json_object_get(reader->object, "sliding_window") ? 0 : 4096;
    return key_integer(reader, "sliding_window", fallback, 1, INT32_MAX);
}

static void refuse_flag(ConfigReader *reader, const char *key) {
    if (key_flag(reader, key, false))
        key_fail(reader, "\"%s\": true is not supported", key);
}

static void read_like_llama(ConfigReader *reader, Model *model) {
    read_activation(reader, "hidden_act", model);
    if (read_rope(reader, 1, model) != 1)
        key_fail(reader, "\"partial_rotary_factor\" is not supported for %s", model->family->model_type);
}

static void read_llama(ConfigReader *reader, Model *model) {
    read_like_llama(reader, model);
    read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
    read_bias(reader, "mlp_bias", PARTS_MLP, model);
}

static void read_mistral(ConfigReader *reader, Model *model) {
    read_like_llama(reader, model);
    if (key_find(reader, "layer_types"))
        key_fail(reader, "\"layer_types\" is not supported for mistral");
    int window = read_window(reader);
    for (int layer = 0; layer < model->layers; layer++)
        model->windows[layer] = window;
}

static void read_qwen2(ConfigReader *reader, Model *model) {
    read_like_llama(reader, model);
    int window = key_flag(reader, "use_sliding_window", false) ? read_window(reader) : 0;
    int first = key_integer(reader, "max_window_layers", 28, 0, INT32_MAX);
    const json_t *types = key_find(reader, "layer_types");
    if (types && json_array_size(types) != (size_t)model->layers)
        key_fail(reader, "\"layer_types\" must list the %d layers", model->layers);
    for (int layer = 0; layer < model->layers; layer++) {
        const char *type = json_string_value(json_array_get(types, (size_t)layer));
        bool sliding = types ? type && strcmp(type, "sliding_attention") == 0 : layer >= first;
        if (types && !sliding && (!type || strcmp(type, "full_attention") != 0))
            key_fail(reader,
                     "\"layer_types\" has \"%s\"; only full_attention and sliding_attention are supported",
                     type ? type : "something that is no string");
        model->windows[layer] = sliding ? window : 0;
    }
}

static void read_qwen3(ConfigReader *reader, Model *model) {
    read_qwen2(reader, model);
    read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
}

static void read_bloom(ConfigReader *reader, Model *model) {
    (void)model;
    refuse_flag(reader, "apply_residual_connection_post_layernorm");
}

static void read_codegen(ConfigReader *reader, Model *model) {
    read_activation(reader, "activation_function", model);
    model->rope =
        (Rope){.channels = key_integer(reader, "rotary_dim", 64, 2, MODEL_MAX_HEAD_SIZE), .theta = 10000};
    if (model->heads % 4)
        key_fail(reader, "codegen needs a multiple of 4 heads, not %d", model->heads);
}

static void read_gpt2(ConfigReader *reader, Model *model) {
    read_activation(reader, "activation_function", model);
    refuse_flag(reader, "add_cross_attention");
    model->unscaled_attention = !key_flag(reader, "scale_attn_weights", true);
    model->scale_by_layer = key_flag(reader, "scale_attn_by_inverse_layer_idx", false);
}

static void read_neox(ConfigReader *reader, Model *model) {
    read_activation(reader, "hidden_act", model);
    read_rope(reader, 0.25, model);
    read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
    model->parallel_residual = key_flag(reader, "use_parallel_residual", true);
}

/* The keys that mean something to only some families. */
static const struct {
    const char *model_type;
    void (*read)(ConfigReader *, Model *);
} READERS[] = {{"llama", read_llama}, {"mistral", read_mistral}, {"qwen2", read_qwen2},
               {"qwen3", read_qwen3}, {"bloom", read_bloom},     {"codegen", read_codegen},
               {"gpt2", read_gpt2},   {"gpt_neox", read_neox}};

static const Family *read_family(ConfigReader *reader) {
    const char *type = key_text(reader, "model_type", NULL);
    const Family *family = type ? family_find(type) : NULL;
    if (family)
        return family;
    char known[256] = "";
    for (size_t i = 0, used = 0; i < FAMILY_COUNT && used < sizeof known; i++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "",
                                 FAMILIES[i].model_type);
    if (type)
        key_fail(reader, "the model type \"%s\" is not supported. These are: %s", type, known);
    else
        key_fail(reader, "\"model_type\" is missing. It must be one of: %s", known);
    return NULL;
}

/* Adds to those already known. */
static void read_eos(ConfigReader *reader, Model *model) {
    const json_t *given = key_find(reader, "eos_token_id");
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    for (size_t i = 0; i < count && reader->ok; i++) {
        const json_t *item = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_integer(item))
            key_fail(reader, "\"eos_token_id\" must be a token id or a list of them");
        else if (!model_add_eos(model, json_integer_value(item)))
            key_fail(reader, "\"eos_token_id\" lists more than %d ids", MODEL_MAX_EOS);
    }
}

/* What the config claims; the files have the last word. */
static void read_storage(const ConfigReader *reader, Model *model) {
    const char *name = json_string_value(key_find(reader, "dtype torch_dtype"));
    Dtype dtype = !name                           ? DTYPE_AUTO
                  : strcmp(name, "float32") == 0  ? DTYPE_FP32
                  : strcmp(name, "float16") == 0  ? DTYPE_FP16
                  : strcmp(name, "bfloat16") == 0 ? DTYPE_BF16
                                                  : DTYPE_AUTO;
    for (Part part = 0; part < PART_COUNT; part++)
        model->storage[part].dtype = dtype;
}

static void read_model(ConfigReader *reader, Model *model) {
    const Family *family = read_family(reader);
    if (!family)
        return;
    *model = (Model){.family = family,
                     .activation = family->activation,
                     .biases = family->biases,
                     .parallel_residual = family->parallel_residual,
                     .tied = key_flag(reader, "tie_word_embeddings", family->tied)};
    const char *epsilon = family->norm == NORM_RMS ? "rms_norm_eps" : "layer_norm_epsilon layer_norm_eps";
    model->norm_epsilon = (float)key_positive(reader, epsilon, family->norm_epsilon, true);
    read_sizes(reader, model);
    read_storage(reader, model);
    for (size_t i = 0; i < COUNT_OF(READERS) && reader->ok; i++)
        if (strcmp(READERS[i].model_type, family->model_type) == 0)
            READERS[i].read(reader, model);
    if (model->rope.channels % 2 || model->rope.channels > model->head_size)
        key_fail(reader, "%d of a head's %d channels are to rotate; that must be even, and no more than all",
                 model->rope.channels, model->head_size);
    read_eos(reader, model);
}

static bool read_generation(const char *path, Model *model, Error *err) {
    json_t *object = json_read_object(path, CONFIG_MAX_BYTES, err);
    if (!object)
        return false;
    ConfigReader reader = {.object = object, .err = err, .ok = true};
    read_eos(&reader, model);
    json_decref(object);
    return reader.ok || error_context(err, "%s", path);
}

bool config_parse(const char *folder, const json_t *config, const char *source, Model *out, Error *err) {
    ConfigReader reader = {.object = config, .err = err, .ok = true};
    read_model(&reader, out);
    if (!reader.ok)
        return error_context(err, "%s", source);
    Path generation;
    return path_join(&generation, folder, "generation_config.json", err) &&
           (!file_exists(generation.text) || read_generation(generation.text, out, err));
}

bool config_read(const char *folder, Model *out, Error *err) {
    Path path;
    if (!path_join(&path, folder, "config.json", err))
        return false;
    if (!file_exists(path.text))
        return error_input(err, "%s has no config.json. Give the folder that holds it and the weights",
                           folder);
    json_t *config = json_read_object(path.text, CONFIG_MAX_BYTES, err);
    bool ok = config && config_parse(folder, config, path.text, out, err);
    json_decref(config);
    return ok;
}
