/* Llama with a sliding window, in every layer or in those that "layer_types" says. */
#include "model/families/llama.h"

static void read_config(ConfigReader *reader, Model *model) {
    llama_read_maths(reader, model);
    int window = config_read_window(reader, 4096);
    for (int layer = 0; layer < model->layer_count; layer++)
        model->layers[layer].window = config_layer_slides(reader, model, layer, true) ? window : 0;
}

/* What transformers 5 calls a Mistral with "layer_types". */
const Family FAMILY_MINISTRAL = {
    .model_type = "ministral",
    .names = &LLAMA_NAMES,
    LLAMA_MATHS,
    .context = 131072,
    .read_config = read_config,
};

const Family FAMILY_MISTRAL = {
    .model_type = "mistral",
    .names = &LLAMA_NAMES,
    LLAMA_MATHS,
    .context = 131072,
    .read_config = read_config,
};
