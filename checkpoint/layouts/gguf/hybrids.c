#include "checkpoint/layouts/gguf/hybrids.h"

#include "checkpoint/layouts/gguf/sizes.h"
#include "model/model.h"

/* A family's names for the sizes of its recurrent mixer. */
typedef struct {
    const char *value_heads, *key_heads, *value_size, *key_size, *taps;
} MixerNames;

static void add_recurrent_mixer(Translation *t, MixerNames names) {
    NEED("ssm.time_step_rank", names.value_heads);
    NEED("ssm.group_count", names.key_heads);
    NEED("ssm.state_size", names.key_size);
    NEED("ssm.conv_kernel", names.taps);
    translation_need(t, "ssm.inner_size");
    SET(names.value_size, translation_json(translation_number(t, "ssm.inner_size", 0) /
                                           translation_number(t, "ssm.time_step_rank", 1)));
}

/* The tensors tell the layers' kinds, since the converter writes an interval of 4 for any list of them. */
void gguf_translate_qwen3_5(Translation *t) {
    gguf_add_rotary_attention(t);
    translation_key(t, "rope.dimension_sections"); /* a text's three kinds of position are all alike */
    add_recurrent_mixer(t, (MixerNames){"linear_num_value_heads", "linear_num_key_heads",
                                        "linear_value_head_dim", "linear_key_head_dim",
                                        "linear_conv_kernel_dim"});
    translation_key(t, "full_attention_interval");
    translation_key(t, "attention.recurrent_layers");
    json_t *types = json_array();
    for (int layer = 0; layer < t->layers; layer++) {
        bool recurs = translation_has_tensor(t, layer, "ssm_out.weight");
        json_array_append_new(types, json_string(recurs ? "linear_attention" : "full_attention"));
    }
    SET("layer_types", types);
}

void gguf_translate_qwen3_5_moe(Translation *t) {
    gguf_translate_qwen3_5(t);
    translation_key(t, "feed_forward_length"); /* no layer is dense */
    gguf_add_experts(t, "moe_intermediate_size");
    NEED("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
    COPY_FLAG("expert_weights_norm", "norm_topk_prob");
}

/* For a key that is 0 in the layers that do not have the size. Sets `name` to that of the others. */
static void add_size_of_some(Translation *t, const char *key, const char *name, double *by_layer) {
    translation_need(t, key);
    translation_by_layer(t, key, 0, by_layer);
    double size = 0;
    for (int layer = 0; layer < t->layers; layer++) {
        if (size != 0 && by_layer[layer] != 0 && by_layer[layer] != size)
            translation_fail(t, "the key %s.%s differs by layer, which is not supported", t->architecture,
                             key);
        size = size != 0 ? size : by_layer[layer];
    }
    SET(name, translation_json(size != 0 ? size : 1));
}

static void add_nemotron_layers(Translation *t, bool has_experts) {
    double kv_heads[MODEL_MAX_LAYERS], widths[MODEL_MAX_LAYERS];
    add_size_of_some(t, "attention.head_count_kv", "num_key_value_heads", kv_heads);
    add_size_of_some(t, "feed_forward_length", "intermediate_size", widths);
    json_t *types = json_array();
    for (int layer = 0; layer < t->layers; layer++) {
        const char *mixer = kv_heads[layer] != 0 ? "attention" : "mamba", *fed = has_experts ? "moe" : "mlp";
        json_array_append_new(types, json_string(widths[layer] != 0 ? fed : mixer));
    }
    SET("layers_block_type", types);
}

void gguf_translate_nemotron(Translation *t) {
    bool has_experts = translation_number(t, "expert_count", 0) != 0;
    add_nemotron_layers(t, has_experts);
    SET("head_dim", translation_json(gguf_head_size(t)));
    if (!json_member(t->config, "layer_norm_epsilon"))
        COPY("attention.layer_norm_rms_epsilon", "layer_norm_epsilon");
    add_recurrent_mixer(
        t, (MixerNames){"mamba_num_heads", "n_groups", "mamba_head_dim", "ssm_state_size", "conv_kernel"});
    SET("use_bias", json_boolean(translation_any_layer_has(t, "ssm_in.bias")));
    SET("use_conv_bias", json_boolean(translation_any_layer_has(t, "ssm_conv1d.bias")));

    /* The converter describes a RoPE, and says with this flag that it is not used. */
    translation_key(t, "rope.dimension_count");
    translation_key(t, "rope.freq_base");
    if (translation_number(t, "rope.scaling.finetuned", 0) != 0)
        translation_fail(t, "the key %s.rope.scaling.finetuned asks for a RoPE, which is not supported",
                         t->architecture);
    if (!has_experts)
        return;
    gguf_add_experts(t, "moe_intermediate_size");
    gguf_add_routing(t);
    NEED("expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size");
    if (translation_number(t, "moe_latent_size", 0) != 0)
        COPY("moe_latent_size", "moe_latent_size");
}
