/* Llama with biases on Q, K and V, and windows by layer. */
#include "model/families/llama.h"

#include <string.h>

static void read_config(ConfigReader *reader, Model *model) {
    llama_read_maths(reader, model);
    int window = key_flag(reader, "use_sliding_window", false) ? config_read_window(reader) : 0;
    int first = key_integer(reader, "max_window_layers", 28, 0, INT32_MAX);
    const json_t *types = key_find(reader, "layer_types");
    if (types && json_array_size(types) != (size_t)model->layer_count)
        key_fail(reader, "\"layer_types\" must list the %d layers", model->layer_count);
    for (int layer = 0; layer < model->layer_count; layer++) {
        const char *type = json_string_value(json_array_get(types, (size_t)layer));
        bool sliding = types ? type && strcmp(type, "sliding_attention") == 0 : layer >= first;
        if (types && !sliding && (!type || strcmp(type, "full_attention") != 0))
            key_fail(reader,
                     "\"layer_types\" has \"%s\"; only full_attention and sliding_attention are supported",
                     type ? type : "something that is no string");
        model->layers[layer].window = sliding ? window : 0;
    }
}

const Family FAMILY_QWEN2 = {
    .model_type = "qwen2",
    .names = &LLAMA_NAMES,
    LLAMA_MATHS,
    .biases = PARTS_QKV,
    .context = 32768,
    .read_config = read_config,
};
