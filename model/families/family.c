#include "model/families/family.h"

#include <stdio.h>
#include <strings.h>

static const Family *const FAMILIES[] = {&FAMILY_LLAMA, &FAMILY_MISTRAL, &FAMILY_QWEN2, &FAMILY_QWEN3,
                                         &FAMILY_BLOOM, &FAMILY_CODEGEN, &FAMILY_GPT2,  &FAMILY_GPT_NEOX};

static const Family *read_family(ConfigReader *reader) {
    const char *type = key_text(reader, "model_type", NULL);
    for (size_t i = 0; type && i < COUNT_OF(FAMILIES); i++)
        if (strcasecmp(FAMILIES[i]->model_type, type) == 0)
            return FAMILIES[i];
    char known[256] = "";
    for (size_t i = 0, used = 0; i < COUNT_OF(FAMILIES) && used < sizeof known; i++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "",
                                 FAMILIES[i]->model_type);
    if (type)
        key_fail(reader, "the model type \"%s\" is not supported. These are: %s", type, known);
    else
        key_fail(reader, "\"model_type\" is missing. It must be one of: %s", known);
    return NULL;
}

static void read_sizes(ConfigReader *reader, Model *model) {
    const Family *family = model->family;
    int layers = key_integer(reader, "num_hidden_layers n_layer", KEY_REQUIRED, 1, MODEL_MAX_LAYERS);
    model->prediction_layers = key_integer(reader, "num_nextn_predict_layers", 0, 0, MODEL_MAX_LAYERS);
    model->hidden = key_integer(reader, "hidden_size n_embd n_embed", KEY_REQUIRED, 1, MODEL_MAX_WIDTH);
    int heads = key_integer(reader, "num_attention_heads n_head", KEY_REQUIRED, 1, MODEL_MAX_HEADS);
    model->vocabulary = key_integer(reader, "vocab_size", KEY_REQUIRED, 1, MODEL_MAX_VOCABULARY);
    model->context = key_integer(reader, "max_position_embeddings n_positions seq_length", family->context, 1,
                                 MODEL_MAX_CONTEXT);
    bool gated = model->parts & PART_BIT(PART_GATE);
    int mlp = key_integer(reader, "intermediate_size n_inner", gated ? KEY_REQUIRED : 4 * model->hidden, 1,
                          MODEL_MAX_WIDTH);
    int kv_heads = heads, head_size = model->hidden / heads;
    if (family->qkv == QKV_APART) {
        int usual_size = family->head_size ? family->head_size : head_size;
        kv_heads = key_integer(reader, "num_key_value_heads", heads, 1, heads);
        head_size = key_integer(reader, "head_dim", usual_size, 1, MODEL_MAX_HEAD_SIZE);
    } else if (model->hidden % heads) {
        key_fail(reader, "the hidden size %d is not a multiple of the %d heads", model->hidden, heads);
    }
    if (head_size < 1 || head_size > MODEL_MAX_HEAD_SIZE)
        key_fail(reader, "heads have %d channels; from 1 to %d are supported", head_size,
                 MODEL_MAX_HEAD_SIZE);
    if (heads % kv_heads)
        key_fail(reader, "the %d heads are not a multiple of the %d in \"num_key_value_heads\"", heads,
                 kv_heads);
    model_set_layers(model, layers, layer_dense(heads, kv_heads, head_size, mlp));
}

void family_read_config(ConfigReader *reader, Model *model) {
    const Family *family = read_family(reader);
    if (!family)
        return;
    *model = (Model){.family = family,
                     .norm = family->norm,
                     .position = family->position,
                     .activation = family->activation,
                     .biases = family->biases,
                     .parallel_residual = family->parallel_residual,
                     .tied = key_flag(reader, "tie_word_embeddings", family->tied)};
    for (Part part = 0; part < PART_COUNT; part++)
        model->parts |= family->names->parts[part] ? PART_BIT(part) : 0;
    const char *epsilon = family->norm == NORM_RMS ? "rms_norm_eps" : "layer_norm_epsilon layer_norm_eps";
    model->norm_epsilon = (float)key_positive(reader, epsilon, family->norm_epsilon, true);
    read_sizes(reader, model);
    if (reader->ok)
        family->read_config(reader, model);
    for (const Layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        if (model->rope.channels % 2 || model->rope.channels > layer->head_size)
            key_fail(reader,
                     "%d of a head's %d channels are to rotate; that must be even, and no more than all",
                     model->rope.channels, layer->head_size);
}
