/* Llama 1 to 3, CodeLlama and SmolLM2. */
#include "model/families/llama.h"

const TensorNames LLAMA_NAMES = {.base = "model.", .layers = "layers.", .parts = {LLAMA_PARTS}};

void llama_read_maths(ConfigReader *reader, Model *model) {
    config_read_activation(reader, "hidden_act", model);
    if (config_read_rope(reader, 1, model) != 1)
        key_fail(reader, "\"partial_rotary_factor\" is not supported for %s", model->family->model_type);
}

static void read_config(ConfigReader *reader, Model *model) {
    llama_read_maths(reader, model);
    config_read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
    config_read_bias(reader, "mlp_bias", PARTS_MLP, model);
}

const Family FAMILY_LLAMA = {
    .model_type = "llama",
    .names = &LLAMA_NAMES,
    LLAMA_MATHS,
    .context = 2048,
    .read_config = read_config,
};
