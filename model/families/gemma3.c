/* Gemma 3: norms after each block as well as before, and five layers with a window to each without. */
#include "model/families/gemma.h"

#include <math.h>

static const TensorNames NAMES = {.base = "model.", .layers = "layers.", .parts = {GEMMA_PARTS}};

void gemma_read_layers(ConfigReader *reader, int usual_window, Model *model) {
    config_read_activation(reader, "hidden_activation", model);
    config_read_bias(reader, "attention_bias", PARTS_ATTENTION, model);
    config_refuse_number(reader, "attn_logit_softcapping");
    model->embedding_multiplier = (float)sqrt(model->hidden);
    model->logit_cap = config_read_multiplier(reader, "final_logit_softcapping", 0);
    int window = config_read_window(reader, usual_window);
    int period = key_integer(reader, "sliding_window_pattern", 6, 1, INT32_MAX);
    for (int number = 0; number < model->layer_count; number++) {
        bool slides = config_layer_slides(reader, model, number, (number + 1) % period != 0);
        model->layers[number].window = slides ? window : 0;
        model->layers[number].rope = slides ? GEMMA_SLIDING : GEMMA_FULL;
    }
}

static void read_rope(ConfigReader *reader, int kind, RopeSource source, Model *model) {
    for (int layer = 0; layer < model->layer_count; layer++) {
        if (model->layers[layer].rope != kind)
            continue;
        if (source.head_size && source.head_size != model->layers[layer].head_size)
            key_fail(reader, "layers of one type with heads of different sizes are not supported");
        source.head_size = model->layers[layer].head_size;
    }
    if (source.head_size && rope_read(reader, &source, model, &model->ropes[kind]) != 1)
        key_fail(reader, "\"partial_rotary_factor\" needs the \"rope_type\" proportional");
}

void gemma_read_ropes(ConfigReader *reader, Model *model) {
    const json_t *by_type = key_find(reader, "rope_parameters"), *scaling = key_find(reader, "rope_scaling");
    const json_t *full = json_member(by_type, "full_attention"),
                 *sliding = json_member(by_type, "sliding_attention");
    if (by_type && !full && !sliding)
        key_fail(reader, "\"rope_parameters\" must have \"full_attention\" and \"sliding_attention\"");
    double full_theta = key_positive(reader, "rope_theta", 1e6, false);
    double sliding_theta = key_positive(reader, "rope_local_base_freq", 1e4, false);
    read_rope(reader, GEMMA_FULL, (RopeSource){scaling ? scaling : full, full, full_theta, .share = 1},
              model);
    read_rope(reader, GEMMA_SLIDING, (RopeSource){sliding, sliding, sliding_theta, .share = 1}, model);
    /* Gemma's configs state the context that its linear factor has already extended. */
    for (Rope *rope = model->ropes; rope < model->ropes + MODEL_MAX_ROPES; rope++)
        if (rope->scaling == ROPE_LINEAR && rope->factor > 1)
            rope->original_context = (int)(model->context / rope->factor);
    if (reader->ok)
        rope_set_contexts(model);
}

static void read_config(ConfigReader *reader, Model *model) {
    gemma_read_layers(reader, 4096, model);
    gemma_read_ropes(reader, model);
    config_refuse_flag(reader, "use_bidirectional_attention");
    model->norms_add_one = true;
    float scale = (float)(1 / sqrt((double)config_read_multiplier(reader, "query_pre_attn_scalar", 256)));
    for (int layer = 0; layer < model->layer_count; layer++)
        model->layers[layer].attention_scale = scale;
}

/* The published multimodal configs leave out every size that is the default. */
const Family FAMILY_GEMMA3 = {
    .model_type = "gemma3_text",
    .names = &NAMES,
    .defaults = JSON_TEXT({
        "vocab_size" : 262208,
        "hidden_size" : 2304,
        "intermediate_size" : 9216,
        "num_hidden_layers" : 26,
        "num_attention_heads" : 8,
        "num_key_value_heads" : 4
    }),
    GEMMA_MATHS,
    .read_config = read_config,
};
