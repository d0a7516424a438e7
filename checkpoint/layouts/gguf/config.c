#include "checkpoint/layouts/gguf/config.h"

#include "checkpoint/containers/gguf.h"
#include "checkpoint/layouts/gguf/architectures.h"
#include "checkpoint/layouts/gguf/end_tokens.h"
#include "checkpoint/layouts/gguf/sizes.h"

#include <math.h>

/* Some files of DeepSeek V4 claim a prediction layer that they neither hold nor count among their blocks. */
static double count_predicting(Translation *t, double stored) {
    double claimed = translation_number(t, "nextn_predict_layers", 0);
    int first = (int)MIN(MAX(stored - claimed, 0), MODEL_MAX_LAYERS);
    bool is_ordinary = translation_has_tensor(t, first, "ffn_norm.weight") &&
                       !translation_has_tensor(t, first, "nextn.eh_proj.weight");
    return is_ordinary ? 0 : claimed;
}

static void add_layers(Translation *t) {
    translation_need(t, "block_count");
    double stored = translation_number(t, "block_count", 1);
    double predicting = count_predicting(t, stored), run = stored - predicting;
    if (run < 1 || run > MODEL_MAX_LAYERS || run != floor(run))
        translation_fail(t, "the key %s.block_count must leave from 1 to %d layers to run", t->architecture,
                         MODEL_MAX_LAYERS);
    t->layers = t->ok ? (int)run : 1;
    translation_set(t, t->config, "num_hidden_layers", json_integer(t->layers));
    translation_set(t, t->config, "num_nextn_predict_layers", translation_json(predicting));
}

static void add_sizes(Translation *t, const GgufArchitecture *architecture) {
    NEED("context_length", "max_position_embeddings");
    NEED("embedding_length", "hidden_size");
    if (!architecture->reads_mlp_width)
        NEED("feed_forward_length", "intermediate_size");
    NEED("attention.head_count", "num_attention_heads");
    if (!translation_key(t, "attention.layer_norm_epsilon"))
        translation_need(t, "attention.layer_norm_rms_epsilon");
    translation_copy(t, "attention.layer_norm_rms_epsilon", t->config, "rms_norm_eps");
    translation_copy(t, "attention.layer_norm_epsilon", t->config, "layer_norm_epsilon");
}

static void add_what_tensors_show(Translation *t) {
    const StoredTensor *embedding = store_find(t->store, "token_embd.weight");
    if (embedding)
        translation_set(t, t->config, "vocab_size", json_integer(embedding->shape[0]));
    else
        translation_fail(t, "the tensor %s is missing. Give the model's own file", "token_embd.weight");
    translation_key(t, "vocab_size");
    translation_key(t, "tensor_data_layout"); /* there has only ever been one */
    translation_set(t, t->config, "tie_word_embeddings",
                    json_boolean(!store_find(t->store, "output.weight")));
    translation_set(t, t->config, "attention_bias",
                    json_boolean(translation_any_layer_has(t, "attn_q.bias") ||
                                 translation_any_layer_has(t, "attn_qkv.bias")));
    translation_set(t, t->config, "mlp_bias",
                    json_boolean(translation_any_layer_has(t, "ffn_down.bias") ||
                                 translation_any_layer_has(t, "ffn_down_shexp.bias")));
}

static json_t *translate(const GgufFile *file, const Store *store, Error *err) {
    const GgufArchitecture *architecture = gguf_architecture(file, err);
    if (!architecture)
        return NULL;
    Translation t = {.file = file,
                     .store = store,
                     .architecture = architecture->name,
                     .config = json_object(),
                     .err = err,
                     .ok = true};
    translation_set(&t, t.config, "model_type", json_string(architecture->model_type));
    add_layers(&t);
    add_sizes(&t, architecture);
    add_what_tensors_show(&t);
    architecture->translate(&t);
    translation_refuse_unread(&t);
    translation_set(&t, t.config, "eos_token_id", json_array());
    if (t.ok && gguf_end_tokens(file, json_member(t.config, "eos_token_id"), err))
        return t.config;
    json_decref(t.config);
    return NULL;
}

json_t *gguf_config(const char *path, Error *err) {
    Store store = {0};
    GgufFile file;
    json_t *config = NULL;
    if (gguf_scan(path, &store, &file, err)) {
        config = translate(&file, &store, err);
        gguf_close(&file);
    }
    store_free(&store);
    return config;
}
