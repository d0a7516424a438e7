/* Gemma 4 31B and 26B-A4B. Layers without a window have larger heads, and experts run beside the MLP. */
#include "model/families/gemma.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {GEMMA_PARTS, [PART_LAYER_SCALE] = "layer_scalar",
              [PART_MLP_OUTPUT_NORM] = "post_feedforward_layernorm_1", [PART_ROUTER_NORM] = "router.scale",
              [PART_ROUTER] = "router.proj", [PART_ROUTER_SCALES] = "router.per_expert_scale",
              [PART_EXPERT_GATE] = "experts.#.gate_proj moe.experts.#.gate_proj",
              [PART_EXPERT_UP] = "experts.#.up_proj moe.experts.#.up_proj",
              [PART_EXPERT_DOWN] = "experts.#.down_proj moe.experts.#.down_proj",
              [PART_EXPERTS_NORM] = "pre_feedforward_layernorm_2",
              [PART_EXPERTS_OUTPUT_NORM] = "post_feedforward_layernorm_2"},
    .stacked = {"experts.gate_up_proj", "experts.down_proj", GATE_UP_STACKED, false},
};

static void read_heads(ConfigReader *reader, const char *size_key, const char *kv_key, int usual_size,
                       Layer *layer) {
    layer->head_size = key_integer(reader, size_key, usual_size, 1, MODEL_MAX_HEAD_SIZE);
    if (kv_key)
        layer->kv_heads = key_integer(reader, kv_key, layer->kv_heads, 1, layer->heads);
}

/* transformers 5 saves the sizes that differ in "per_layer_config", under each layer's number. */
static void read_exceptions(ConfigReader *reader, const json_t *exceptions, Model *model) {
    if (!json_is_object(exceptions))
        key_fail(reader, "\"per_layer_config\" must be an object");
    const char *name;
    const json_t *sizes;
    json_object_foreach((json_t *)exceptions, name, sizes) {
        char *end;
        long number = strtol(name, &end, 10);
        size_t known = (size_t)(json_object_get(sizes, "head_dim") != NULL) +
                       (json_object_get(sizes, "num_key_value_heads") != NULL);
        if (end == name || *end || !range_has((Range){0, model->layer_count}, number) ||
            !json_is_object(sizes) || json_object_size(sizes) != known) {
            key_fail(reader, "\"per_layer_config\" may give only \"head_dim\" and \"num_key_value_heads\", "
                             "under a layer's number");
            return;
        }
        ConfigReader inner = *reader;
        inner.object = sizes;
        read_heads(&inner, "head_dim", "num_key_value_heads", model->layers[number].head_size,
                   &model->layers[number]);
        reader->ok = inner.ok;
    }
}

static void read_attention(ConfigReader *reader, Model *model) {
    /* transformers takes the last layer to have no window, whatever the config says. */
    model->layers[model->layer_count - 1].window = 0;
    model->layers[model->layer_count - 1].rope = GEMMA_FULL;
    model->norms_values = true;
    bool values_are_keys = key_flag(reader, "attention_k_eq_v", false);
    const json_t *exceptions = key_find(reader, "per_layer_config");
    for (Layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        layer->attention_scale = 1;
        layer->values_are_keys = values_are_keys && layer->rope == GEMMA_FULL;
        if (layer->rope == GEMMA_FULL && !exceptions)
            read_heads(reader, "global_head_dim", values_are_keys ? "num_global_key_value_heads" : NULL, 512,
                       layer);
    }
    if (exceptions)
        read_exceptions(reader, exceptions, model);
}

static void read_experts(ConfigReader *reader, Model *model) {
    int experts = config_read_routing(reader, SCORE_SOFTMAX, model);
    int width = key_integer(reader, "moe_intermediate_size expert_intermediate_size", KEY_REQUIRED, 1,
                            MODEL_MAX_WIDTH);
    model->routing.logit_scale = (float)(1 / sqrt(model->hidden));
    for (int layer = 0; layer < model->layer_count; layer++)
        model_set_experts(model, layer, experts, width);
}

static void read_config(ConfigReader *reader, Model *model) {
    config_refuse_number(reader, "hidden_size_per_layer_input");
    config_refuse_number(reader, "num_kv_shared_layers");
    if (strcmp(key_text(reader, "use_bidirectional_attention", "vision"), "vision") != 0)
        key_fail(reader, "\"use_bidirectional_attention\" is supported only as null or vision");
    gemma_read_layers(reader, 512, model);
    read_attention(reader, model);
    gemma_read_ropes(reader, model);
    if (key_flag(reader, "enable_moe_block", false))
        read_experts(reader, model);
    else
        model->parts &= ~PART_BIT(PART_MLP_OUTPUT_NORM);
}

const Family FAMILY_GEMMA4 = {
    .model_type = "gemma4_text",
    .names = &NAMES,
    .defaults = JSON_TEXT({
        "vocab_size" : 262144,
        "num_attention_heads" : 8,
        "num_key_value_heads" : 4,
        "hidden_size_per_layer_input" : 256,
        "rope_parameters" :
            {"full_attention" : {"rope_type" : "proportional", "partial_rotary_factor" : 0.25}}
    }),
    GEMMA_MATHS,
    .read_config = read_config,
};
