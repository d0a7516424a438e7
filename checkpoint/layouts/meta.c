#include "checkpoint/layouts/layout.h"

#include "checkpoint/config.h"
#include "checkpoint/layouts/folder.h"
#include "checkpoint/layouts/meta_params.h"
#include "checkpoint/layouts/sharding.h"

#include <stdio.h>

#define SHARD_NAME "consolidated.%02d.pth"
#define FIRST_QUERY "layers.0.attention.wq.weight"

/* The one file of a model that is not cut. */
static bool find_single(const char *folder, Path *out) {
    return folder_find(folder, "consolidated.safetensors", out) ||
           folder_find(folder, "consolidated.pth", out);
}

static bool scan_shard(const char *folder, int shard, Store *store, Error *err) {
    Path path;
    if (shard == 0 && find_single(folder, &path))
        return folder_scan_once(path.text, store, err);
    return folder_path(&path, folder, err, SHARD_NAME, shard) && sharding_scan(path.text, shard, store, err);
}

static Spread locate(const void *context, TensorId tensor) {
    static const char *const STEMS[PART_COUNT] = {
        [PART_EMBEDDING] = "tok_embeddings.",
        [PART_FINAL_NORM] = "norm.",
        [PART_HEAD] = "output.",
        [PART_ATTENTION_NORM] = "attention_norm.",
        [PART_QUERY] = "attention.wq.",
        [PART_KEY] = "attention.wk.",
        [PART_VALUE] = "attention.wv.",
        [PART_OUTPUT] = "attention.wo.",
        [PART_MLP_NORM] = "ffn_norm.",
        [PART_GATE] = "feed_forward.w1.",
        [PART_UP] = "feed_forward.w3.",
        [PART_DOWN] = "feed_forward.w2.",
    };
    Spread spread = {.shards = {0, ((const Index *)context)->tp},
                     .stems = STEMS[tensor.part],
                     .suffixes = tensor.bias ? "bias" : "weight",
                     .order = tensor.part == PART_QUERY || tensor.part == PART_KEY ? ROWS_ADJACENT_PAIRS
                                                                                   : ROWS_PLAIN};
    if (part_is_in_layer(tensor.part))
        snprintf(spread.prefixes.text, sizeof spread.prefixes.text, "layers.%d.", tensor.layer);
    return spread;
}

/* The shapes give the degree, so that a missing last file is named like any other. */
static bool index_folder(const char *folder, Model *model, Index *index, Error *err) {
    Store *store = &index->store;
    Path path;
    if (!scan_shard(folder, 0, store, err))
        return false;
    bool single = find_single(folder, &path);
    index->tp = single ? 1
                       : sharding_degree(store_find(store, FIRST_QUERY),
                                         (int64_t)model->layers[0].heads * model->layers[0].head_size);
    for (int shard = 1; shard < index->tp; shard++)
        if (!scan_shard(folder, shard, store, err))
            return false;
    Sharding sharding = {.context = index,
                         .locate = locate,
                         .config = folder_has(folder, "config.json") ? "config.json" : "params.json"};
    return sharding_index(&sharding, model, index, err) &&
           (single || (folder_path(&path, folder, err, SHARD_NAME, index->tp) &&
                       sharding_refuse_surplus(path.text, index->tp, err)));
}

static json_int_t config_integer(const json_t *config, const char *key) {
    return json_integer_value(json_member(config, key));
}

static bool measure_vocabulary(const char *folder, json_t *config, Error *err) {
    Store store = {0};
    bool ok =
        scan_shard(folder, 0, &store, err) ||
        (!folder_has(folder, "consolidated.*") &&
         error_input(err,
                     "params.json in %s gives no \"vocab_size\", and there are no weights to measure. Set it",
                     folder));
    const StoredTensor *head = store_find(&store, "output.weight");
    if (ok && !head)
        ok = error_input(err, "%s lacks output.weight. Copy it again",
                         json_object_iter_key(json_object_iter(store.paths)));
    if (ok) {
        int degree =
            sharding_degree(store_find(&store, FIRST_QUERY), config_integer(config, "num_attention_heads") *
                                                                 config_integer(config, "head_dim"));
        json_object_set_new(config, "vocab_size", json_integer(MIN(head->shape[0], INT32_MAX) * degree));
    }
    store_free(&store);
    return ok;
}

/* Only the tokenizers' code says which tokens end a text: Llama 3's three, or else SentencePiece's </s>. */
static json_t *usual_eos(const json_t *config) {
    return config_integer(config, "vocab_size") == 128256 ? json_pack("[iii]", 128001, 128008, 128009)
                                                          : json_integer(2);
}

static bool read_config(const char *folder, Model *out, Error *err) {
    if (folder_has(folder, "config.json"))
        return config_read(folder, out, err);
    Path path;
    json_t *config = path_join(&path, folder, "params.json", err) ? meta_params_read(path.text, err) : NULL;
    bool ok = config && (json_member(config, "vocab_size") || measure_vocabulary(folder, config, err)) &&
              (json_object_set_new(config, "eos_token_id", usual_eos(config)) == 0 || error_no_memory(err)) &&
              config_parse(folder, config, path.text, out, err);
    json_decref(config);
    return ok;
}

static bool detect(const char *folder) {
    return folder_has(folder, "consolidated*.pth") || folder_has(folder, "consolidated.safetensors") ||
           (folder_has(folder, "params.json") && !folder_has(folder, "config.json"));
}

const Layout LAYOUT_META = {"meta", detect, read_config, index_folder};
