/* Llama with biases on Q, K and V, and windows by layer. */
#include "model/families/llama.h"

static void read_config(ConfigReader *reader, Model *model) {
    llama_read_maths(reader, model);
    int window = key_flag(reader, "use_sliding_window", false) ? config_read_window(reader, 4096) : 0;
    int first = key_integer(reader, "max_window_layers", 28, 0, INT32_MAX);
    for (int layer = 0; layer < model->layer_count; layer++)
        model->layers[layer].window = config_layer_slides(reader, model, layer, layer >= first) ? window : 0;
}

const Family FAMILY_QWEN2 = {
    .model_type = "qwen2",
    .names = &LLAMA_NAMES,
    LLAMA_MATHS,
    .biases = PARTS_QKV,
    .context = 32768,
    .read_config = read_config,
};
