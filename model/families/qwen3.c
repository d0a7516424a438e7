/* Qwen2 with a norm on each head's query and key, in place of the biases. */
#include "model/families/llama.h"

static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {LLAMA_PARTS, HEAD_NORMS},
};

static void read_config(ConfigReader *reader, Model *model) {
    FAMILY_QWEN2.read_config(reader, model);
    config_read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
}

const Family FAMILY_QWEN3 = {
    .model_type = "qwen3",
    .names = &NAMES,
    LLAMA_MATHS,
    .context = 32768,
    .head_size = 128,
    .read_config = read_config,
};
