/* Llama with a sliding window in every layer. */
#include "model/families/llama.h"

static void read_config(ConfigReader *reader, Model *model) {
    llama_read_maths(reader, model);
    if (key_find(reader, "layer_types"))
        key_fail(reader, "\"layer_types\" is not supported for mistral");
    int window = config_read_window(reader);
    for (int layer = 0; layer < model->layer_count; layer++)
        model->layers[layer].window = window;
}

const Family FAMILY_MISTRAL = {
    .model_type = "mistral",
    .names = &LLAMA_NAMES,
    LLAMA_MATHS,
    .context = 131072,
    .read_config = read_config,
};
