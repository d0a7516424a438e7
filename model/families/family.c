#include "model/families/family.h"

#include <stdio.h>
#include <strings.h>

static const Family *const FAMILIES[] = {
#define FAMILY(NAME) &FAMILY_##NAME,
#include "model/families/list.h"
#undef FAMILY
};

/* Multimodal models, whose "text_config" describes a text model. */
typedef struct {
    const char *model_type;
    const char *text_type; /* unless that config names its own */
} Wrapper;

static const Wrapper WRAPPERS[] = {{"gemma3", "gemma3_text"},   {"gemma4", "gemma4_text"},
                                   {"kimi_k25", "kimi_k2"},     {"mistral3", "mistral"},
                                   {"qwen3_5", "qwen3_5_text"}, {"qwen3_5_moe", "qwen3_5_moe_text"}};

static const Wrapper *find_wrapper(const json_t *config) {
    const char *type = json_string_value(json_member(config, "model_type"));
    for (size_t i = 0; type && i < COUNT_OF(WRAPPERS); i++)
        if (strcasecmp(WRAPPERS[i].model_type, type) == 0)
            return &WRAPPERS[i];
    return NULL;
}

const json_t *family_text_config(const json_t *config) {
    return find_wrapper(config) ? json_member(config, "text_config") : config;
}

static const Family *read_family(ConfigReader *reader, const char *usual_type) {
    const char *type = key_text(reader, "model_type", usual_type);
    for (size_t i = 0; type && i < COUNT_OF(FAMILIES); i++)
        if (strcasecmp(FAMILIES[i]->model_type, type) == 0)
            return FAMILIES[i];
    char known[700] = "";
    for (size_t i = 0, used = 0; i < COUNT_OF(FAMILIES) + COUNT_OF(WRAPPERS) && used < sizeof known; i++) {
        const char *name =
            i < COUNT_OF(FAMILIES) ? FAMILIES[i]->model_type : WRAPPERS[i - COUNT_OF(FAMILIES)].model_type;
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", name);
    }
    if (type)
        key_fail(reader, "the model type \"%s\" is not supported. These are: %s", type, known);
    else
        key_fail(reader, "\"model_type\" is missing. It must be one of: %s", known);
    return NULL;
}

static void read_sizes(ConfigReader *reader, Model *model) {
    const Family *family = model->family;
    int layers = family->count_layers
                     ? family->count_layers(reader)
                     : key_integer(reader, "num_hidden_layers n_layer", KEY_REQUIRED, 1, MODEL_MAX_LAYERS);
    model->prediction_layers = key_integer(reader, "num_nextn_predict_layers", 0, 0, MODEL_MAX_LAYERS);
    model->hidden = key_integer(reader, "hidden_size n_embd n_embed", KEY_REQUIRED, 1, MODEL_MAX_WIDTH);
    int heads = key_integer(reader, "num_attention_heads n_head", KEY_REQUIRED, 1, MODEL_MAX_HEADS);
    model->vocabulary = key_integer(reader, "vocab_size", KEY_REQUIRED, 1, MODEL_MAX_VOCABULARY);
    model->context = key_integer(reader, "max_position_embeddings n_positions seq_length", family->context, 1,
                                 MODEL_MAX_CONTEXT);
    bool gated = model->parts & (PART_BIT(PART_GATE) | PART_BIT(PART_EXPERT_GATE));
    int mlp = key_integer(reader, "intermediate_size n_inner", gated ? KEY_REQUIRED : 4 * model->hidden, 1,
                          MODEL_MAX_WIDTH);
    int kv_heads = heads, head_size = model->hidden / heads;
    if (family->groups_queries) {
        int usual_size = family->head_size ? family->head_size : head_size;
        kv_heads = key_integer(reader, "num_key_value_heads", heads, 1, heads);
        head_size = key_integer(reader, "head_dim", usual_size, 1, MODEL_MAX_HEAD_SIZE);
    } else if (model->hidden % heads) {
        key_fail(reader, "the hidden size %d is not a multiple of the %d heads", model->hidden, heads);
    }
    if (head_size < 1 || head_size > MODEL_MAX_HEAD_SIZE)
        key_fail(reader, "heads have %d channels; from 1 to %d are supported", head_size,
                 MODEL_MAX_HEAD_SIZE);
    model_set_layers(model, layers, layer_dense(heads, kv_heads, head_size, mlp));
}

static void check_layer(ConfigReader *reader, const Model *model, const Layer *layer) {
    if (layer->mixer == BLOCK_NONE || layer->mixer == BLOCK_RECURRENT)
        return;
    int channels = model->ropes[layer->rope].channels;
    if (layer->heads % layer->kv_heads)
        key_fail(reader, "the %d heads are not a multiple of the %d in \"num_key_value_heads\"", layer->heads,
                 layer->kv_heads);
    if (channels % 2 || channels > layer->head_size)
        key_fail(reader, "%d of a head's %d channels are to rotate; that must be even, and no more than all",
                 channels, layer->head_size);
}

static void read_model(ConfigReader *reader, const Family *family, Model *model) {
    *model = (Model){.family = family,
                     .norm = family->norm,
                     .position = family->position,
                     .activation = family->activation,
                     .biases = family->biases,
                     .parallel_residual = family->parallel_residual,
                     .tied = key_flag(reader, "tie_word_embeddings", family->tied)};
    for (Part part = 0; part < PART_COUNT; part++)
        model->parts |= family->names->parts[part] ? PART_BIT(part) : 0;
    model->parts |= family->names->stacked.order != GATE_UP_APART ? PARTS_EXPERT : 0;
    const char *epsilon = family->norm == NORM_RMS ? "rms_norm_eps" : "layer_norm_epsilon layer_norm_eps";
    model->norm_epsilon = (float)key_positive(reader, epsilon, family->norm_epsilon, true);
    read_sizes(reader, model);
    if (reader->ok)
        family->read_config(reader, model);
    for (int layer = 0; reader->ok && layer < model->layer_count; layer++)
        check_layer(reader, model, &model->layers[layer]);
}

/* The caller releases the result. NULL if memory runs out. */
static json_t *with_defaults(const json_t *config, const Family *family) {
    json_t *merged = json_loads(family->defaults ? family->defaults : "{}", 0, NULL);
    if (merged && json_object_update(merged, (json_t *)config) == 0)
        return merged;
    json_decref(merged);
    return NULL;
}

void family_read_config(ConfigReader *reader, Model *model) {
    const Wrapper *wrapper = find_wrapper(reader->object);
    ConfigReader text = *reader;
    text.object = family_text_config(reader->object);
    if (!json_is_object(text.object))
        key_fail(
            &text,
            "\"text_config\" is missing, or is not an object. Use the config that came with the weights");
    const Family *family = text.ok ? read_family(&text, wrapper ? wrapper->text_type : NULL) : NULL;
    json_t *merged = family ? with_defaults(text.object, family) : NULL;
    text.object = merged;
    if (merged)
        read_model(&text, family, model);
    reader->ok = text.ok && (merged || error_no_memory(reader->err));
    json_decref(merged);
    if (reader->ok && wrapper) {
        model->wrapper = wrapper->model_type;
        model->tied = key_flag(reader, "tie_word_embeddings", model->tied);
    }
}
