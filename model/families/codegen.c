/* CodeGen: attention and the MLP side by side, under one norm. */
#include "model/families/options.h"

static const TensorNames NAMES = {
    .base = "transformer.",
    .layers = "h.",
    .parts = {[PART_EMBEDDING] = "wte",
              [PART_FINAL_NORM] = "ln_f",
              [PART_HEAD] = "lm_head",
              [PART_ATTENTION_NORM] = "ln_1", /* feeds the MLP too */
              FUSED_QKV("attn.qkv_proj"),
              [PART_OUTPUT] = "attn.out_proj",
              [PART_UP] = "mlp.fc_in",
              [PART_DOWN] = "mlp.fc_out"},
};

static void read_config(ConfigReader *reader, Model *model) {
    config_read_activation(reader, "activation_function", model);
    model->ropes[0] = (Rope){.channels = key_integer(reader, "rotary_dim", 64, 2, MODEL_MAX_HEAD_SIZE),
                             .pairing = ROTARY_ADJACENT,
                             .theta = 10000};
    /* transformers reads no scaling for CodeGen, so there is nothing to say what one would mean. */
    if (key_find(reader, "rope_scaling"))
        key_fail(reader, "\"rope_scaling\" is not supported for codegen");
    if (model->layers[0].heads % 4)
        key_fail(reader, "codegen needs a multiple of 4 heads, not %d", model->layers[0].heads);
}

const Family FAMILY_CODEGEN = {
    .model_type = "codegen",
    .names = &NAMES,
    .qkv = QKV_FOUR_BLOCKS,
    .norm = NORM_LAYER,
    .norm_epsilon = 1e-5f,
    .position = POSITION_ROTARY,
    .activation = ACTIVATION_GELU_TANH,
    .biases = PARTS_MLP | PART_BIT(PART_HEAD),
    .parallel_residual = true,
    .context = 2048,
    .read_config = read_config,
};
