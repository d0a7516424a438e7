/* Phi-3, Phi-3.5-mini and Phi-4: Llama with fused matrices, and perhaps a partial RoPE. */
#include "model/families/llama.h"

static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts =
        {LLAMA_ENDS, LLAMA_NORMS, FUSED_QKV("self_attn.qkv_proj"), [PART_OUTPUT] = "self_attn.o_proj",
         [PART_GATE] = "mlp.gate_up_proj", [PART_UP] = "mlp.gate_up_proj", [PART_DOWN] = "mlp.down_proj"},
};

static void read_config(ConfigReader *reader, Model *model) {
    config_read_activation(reader, "hidden_act", model);
    config_read_rope(reader, 1, model);
    config_set_every_window(reader, config_read_window(reader, 0), model);
}

const Family FAMILY_PHI3 = {
    .model_type = "phi3",
    .names = &NAMES,
    .qkv = QKV_STACKED,
    .gate_up = GATE_UP_STACKED,
    .defaults = JSON_TEXT({"rms_norm_eps" : 1e-5, "original_max_position_embeddings" : 4096}),
    LLAMA_MATHS,
    .context = 4096,
    .read_config = read_config,
};
