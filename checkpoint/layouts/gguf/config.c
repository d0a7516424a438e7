#include "checkpoint/layouts/gguf/config.h"

#include "checkpoint/containers/gguf.h"
#include "checkpoint/layouts/gguf/architectures.h"
#include "checkpoint/layouts/gguf/end_tokens.h"

#include <math.h>

static void add_layers(Translation *t) {
    translation_need(t, "block_count");
    double stored = translation_number(t, "block_count", 1);
    double predicting = translation_number(t, "nextn_predict_layers", 0), run = stored - predicting;
    if (run < 1 || run > MODEL_MAX_LAYERS || run != floor(run))
        translation_fail(t, "the key %s.block_count must leave from 1 to %d layers to run", t->architecture,
                         MODEL_MAX_LAYERS);
    t->layers = t->ok ? (int)run : 1;
    translation_set(t, t->config, "num_hidden_layers", json_integer(t->layers));
    translation_set(t, t->config, "num_nextn_predict_layers", translation_json(predicting));
}

static void add_sizes(Translation *t) {
    static const struct {
        const char *key, *name;
    } SIZES[] = {{"context_length", "max_position_embeddings"},
                 {"embedding_length", "hidden_size"},
                 {"feed_forward_length", "intermediate_size"},
                 {"attention.head_count", "num_attention_heads"}};
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        translation_need(t, SIZES[i].key);
        translation_copy(t, SIZES[i].key, t->config, SIZES[i].name);
    }
    double key_size = translation_number(t, "attention.key_length", 0);
    if (key_size != 0 && translation_number(t, "attention.value_length", key_size) != key_size)
        translation_fail(t,
                         "the key %s.attention.value_length differs from key_length, which is not supported",
                         t->architecture);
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
                    json_boolean(translation_has_tensor(t, 0, "attn_q.bias") ||
                                 translation_has_tensor(t, 0, "attn_qkv.bias")));
    translation_set(t, t->config, "mlp_bias", json_boolean(translation_has_tensor(t, 0, "ffn_down.bias")));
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
    add_sizes(&t);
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
