/* GPT-2: learned positions, and matrices that are stored transposed. */
#include "model/families/options.h"

#include <math.h>

static const TensorNames NAMES = {
    .base = "transformer.",
    .layers = "h.",
    .parts = {[PART_EMBEDDING] = "wte",
              [PART_POSITIONS] = "wpe",
              [PART_FINAL_NORM] = "ln_f",
              [PART_HEAD] = "lm_head",
              [PART_ATTENTION_NORM] = "ln_1",
              FUSED_QKV("attn.c_attn"),
              [PART_OUTPUT] = "attn.c_proj",
              [PART_MLP_NORM] = "ln_2",
              [PART_UP] = "mlp.c_fc",
              [PART_DOWN] = "mlp.c_proj"},
};

static void read_config(ConfigReader *reader, Model *model) {
    config_read_activation(reader, "activation_function", model);
    config_refuse_flag(reader, "add_cross_attention");
    bool by_size = key_flag(reader, "scale_attn_weights", true);
    bool by_layer = key_flag(reader, "scale_attn_by_inverse_layer_idx", false);
    for (int number = 0; number < model->layer_count; number++) {
        Layer *layer = &model->layers[number];
        double scale = by_size ? 1 / sqrt(layer->head_size) : 1;
        layer->attention_scale = (float)(by_layer ? scale / (number + 1) : scale);
    }
}

const Family FAMILY_GPT2 = {
    .model_type = "gpt2",
    .names = &NAMES,
    .qkv = QKV_STACKED,
    .transposed = true,
    .norm = NORM_LAYER,
    .norm_epsilon = 1e-5f,
    .position = POSITION_LEARNED,
    .activation = ACTIVATION_GELU_TANH,
    .biases = PARTS_ATTENTION | PARTS_MLP,
    .tied = true,
    .context = 1024,
    .read_config = read_config,
};
