/* Nemotron-H, Nemotron Nano 2 and Nemotron 3. A layer is one norm and one of four things: Mamba-2, attention,
 * an MLP, or experts with a shared one. Nothing rotates, and no MLP has a gate. */
#include "model/families/options.h"

#include <string.h>

#define PARTS_PROJECTED                                                                               \
    (PART_BIT(PART_RECURRENT_QUERY) | PART_BIT(PART_RECURRENT_KEY) | PART_BIT(PART_RECURRENT_VALUE) | \
     PART_BIT(PART_RECURRENT_GATE) | PART_BIT(PART_RECURRENT_STEP))
#define PARTS_TAPS (PART_BIT(PART_QUERY_TAPS) | PART_BIT(PART_KEY_TAPS) | PART_BIT(PART_VALUE_TAPS))
#define PARTS_AROUND_EXPERTS (PART_BIT(PART_EXPERTS_INPUT) | PART_BIT(PART_EXPERTS_OUTPUT))

/* Some releases of transformers save the embedding under the second of its names. */
static const TensorNames NAMES = {
    .base = "backbone.",
    .other_base = "model.",
    .layers = "layers.",
    .parts = {[PART_EMBEDDING] = "embeddings embedding",
              [PART_FINAL_NORM] = "norm_f",
              [PART_HEAD] = "lm_head",
              [PART_ATTENTION_NORM] = "norm",
              [PART_MLP_NORM] = "norm",

              [PART_QUERY] = "mixer.q_proj",
              [PART_KEY] = "mixer.k_proj",
              [PART_VALUE] = "mixer.v_proj",
              [PART_OUTPUT] = "mixer.o_proj",

              FUSED_RECURRENT_QKV("mixer.in_proj"),
              [PART_RECURRENT_GATE] = "mixer.in_proj",
              [PART_RECURRENT_STEP] = "mixer.in_proj",
              FUSED_TAPS("mixer.conv1d"),
              [PART_LOG_RATES] = "mixer.A_log",
              [PART_STEP_BIASES] = "mixer.dt_bias",
              [PART_SKIPS] = "mixer.D",
              [PART_RECURRENT_GROUP_NORM] = "mixer.norm",
              [PART_RECURRENT_OUTPUT] = "mixer.out_proj",

              [PART_UP] = "mixer.up_proj mixer.shared_experts.up_proj",
              [PART_DOWN] = "mixer.down_proj mixer.shared_experts.down_proj",
              [PART_ROUTER] = "mixer.gate",
              [PART_ROUTER_CORRECTION] = "mixer.gate.e_score_correction_bias",
              [PART_EXPERTS_INPUT] = "mixer.fc1_latent_proj",
              [PART_EXPERT_UP] = "mixer.experts.#.up_proj",
              [PART_EXPERT_DOWN] = "mixer.experts.#.down_proj",
              [PART_EXPERTS_OUTPUT] = "mixer.fc2_latent_proj"},
    .stacked = {"mixer.experts.up_proj", "mixer.experts.down_proj", GATE_UP_APART, false},
    .fusions = {{FUSED_WHOLE,
                 5,
                 {PART_RECURRENT_GATE, PART_RECURRENT_VALUE, PART_RECURRENT_KEY, PART_RECURRENT_QUERY,
                  PART_RECURRENT_STEP}},
                {FUSED_WHOLE, 3, {PART_VALUE_TAPS, PART_KEY_TAPS, PART_QUERY_TAPS}}},
    .predicts_apart = true,
};

/* The letters of "hybrid_override_pattern". */
enum { MAMBA = 'M', ATTENTION = '*', EXPERTS = 'E', MLP = '-' };

#define LAYER_LIST "layers_block_type layer_types"

/* As in transformers, the list counts before the pattern, and "num_hidden_layers" not at all. */
static int count_layers(ConfigReader *reader) {
    const json_t *list = key_find(reader, LAYER_LIST);
    size_t count = list ? json_array_size(list) : strlen(key_text(reader, "hybrid_override_pattern", ""));
    if (count >= 1 && count <= MODEL_MAX_LAYERS)
        return (int)count;
    key_fail(reader, "\"layers_block_type\" or \"hybrid_override_pattern\" must list from 1 to %d layers",
             MODEL_MAX_LAYERS);
    return 1;
}

static int read_letter(ConfigReader *reader, int layer) {
    static const struct {
        const char *name;
        int letter;
    } TYPES[] = {{"mamba", MAMBA},         {"linear_attention", MAMBA},
                 {"attention", ATTENTION}, {"full_attention", ATTENTION},
                 {"moe", EXPERTS},         {"mlp", MLP}};
    const json_t *list = key_find(reader, LAYER_LIST);
    if (!list)
        return (unsigned char)key_text(reader, "hybrid_override_pattern", "")[layer];
    const char *type = json_string_value(json_array_get(list, (size_t)layer));
    for (size_t i = 0; type && i < COUNT_OF(TYPES); i++)
        if (strcmp(type, TYPES[i].name) == 0)
            return TYPES[i].letter;
    key_fail(reader, "\"layers_block_type\" has \"%s\"; only mamba, attention, moe and mlp are supported",
             type ? type : "something that is no string");
    return MLP;
}

/* transformers 5 saves infinity as {"__float__": "Infinity"}. */
static bool is_infinite(const json_t *value) {
    const char *word = json_string_value(json_member(value, "__float__"));
    return word ? strcmp(word, "Infinity") == 0 : json_number_value(value) > 1e30;
}

static void refuse_step_limits(ConfigReader *reader) {
    const json_t *limits = key_find(reader, "mamba_dt_limit time_step_limit");
    const json_t *least = json_array_get(limits, 0);
    bool are_open = json_array_size(limits) == 2 && json_is_number(least) && json_number_value(least) == 0 &&
                    is_infinite(json_array_get(limits, 1));
    if (limits && !are_open)
        key_fail(reader, "\"time_step_limit\" is supported only as [0, Infinity]");
}

static Layer read_mamba_layer(ConfigReader *reader, Model *model) {
    Layer layer = {.mixer = BLOCK_RECURRENT, .rule = RULE_MAMBA, .absent = PART_BIT(PART_MLP_NORM)};
    layer.heads = key_integer(reader, "mamba_num_heads", 128, 1, MODEL_MAX_HEADS);
    layer.kv_heads = key_integer(reader, "mamba_n_groups n_groups", 8, 1, MODEL_MAX_HEADS);
    layer.head_size = key_integer(reader, "mamba_head_dim", 64, 1, MAX_RECURRENT_SIZE);
    layer.key_size = key_integer(reader, "ssm_state_size", 128, 1, MAX_RECURRENT_SIZE);
    layer.taps = key_integer(reader, "mamba_d_conv conv_kernel", 4, 2, MAX_TAPS);
    if (layer.heads % layer.kv_heads)
        key_fail(reader, "the %d Mamba heads are not a multiple of the %d in \"n_groups\"", layer.heads,
                 layer.kv_heads);
    config_require_silu(reader, "mamba_hidden_act");
    refuse_step_limits(reader);
    config_read_bias(reader, "mamba_conv_bias use_conv_bias", PARTS_TAPS, model);
    config_read_bias(reader, "use_bias", PARTS_PROJECTED | PART_BIT(PART_RECURRENT_OUTPUT), model);
    return layer;
}

static Layer mlp_layer(int width) {
    return (Layer){.mixer = BLOCK_NONE, .absent = PART_BIT(PART_ATTENTION_NORM), .mlp = width};
}

static void read_experts_layer(ConfigReader *reader, int number, Model *model) {
    int experts = config_read_grouped_routing(reader, model);
    if (key_integer(reader, "n_shared_experts", 1, 0, MAX_EXPERTS) != 1)
        key_fail(reader, "\"n_shared_experts\" is supported only as 1 for %s", model->family->model_type);

    Layer *layer = &model->layers[number];
    *layer = mlp_layer(key_integer(reader, "moe_shared_expert_intermediate_size", 7688, 1, MODEL_MAX_WIDTH));
    layer->expert_latent = key_integer(reader, "moe_latent_size", 0, 1, MODEL_MAX_WIDTH);
    if (!layer->expert_latent)
        model->parts &= ~PARTS_AROUND_EXPERTS;
    model_set_experts(model, number, experts,
                      key_integer(reader, "moe_intermediate_size", 7688, 1, MODEL_MAX_WIDTH));
}

static void read_config(ConfigReader *reader, Model *model) {
    model->norm_epsilon = (float)key_positive(reader, "layer_norm_epsilon", 1e-5, true);
    if (strcmp(key_text(reader, "mlp_hidden_act", "relu2"), "relu2") != 0)
        config_read_activation(reader, "mlp_hidden_act", model);
    config_refuse_number(reader, "sliding_window");
    config_read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
    config_read_bias(reader, "mlp_bias", PART_BIT(PART_UP) | PART_BIT(PART_DOWN) | PARTS_AROUND_EXPERTS,
                     model);

    Layer mamba = read_mamba_layer(reader, model);
    for (int number = 0; reader->ok && number < model->layer_count; number++) {
        Layer *layer = &model->layers[number];
        switch (read_letter(reader, number)) {
        case MAMBA: *layer = mamba; break;
        case MLP: *layer = mlp_layer(layer->mlp); break;
        case EXPERTS: read_experts_layer(reader, number, model); break;
        case ATTENTION:
            layer->mlp = 0;
            layer->absent = PART_BIT(PART_MLP_NORM);
            break;
        default: key_fail(reader, "\"hybrid_override_pattern\" may have only the letters M, *, E and -");
        }
    }
}

const Family FAMILY_NEMOTRON_H = {
    .model_type = "nemotron_h",
    .names = &NAMES,
    .defaults =
        JSON_TEXT({"num_key_value_heads" : 8, "intermediate_size" : 21504, "num_experts_per_tok" : 2}),
    .groups_queries = true,
    .norm = NORM_RMS,
    .position = POSITION_NONE,
    .activation = ACTIVATION_RELU_SQUARED,
    .biases = PARTS_TAPS,
    .context = 4096,
    .head_size = 128,
    .count_layers = count_layers,
    .read_config = read_config,
};
