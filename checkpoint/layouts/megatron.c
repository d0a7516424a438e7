#include "checkpoint/layouts/layout.h"

#include "checkpoint/config.h"
#include "checkpoint/containers/torch.h"
#include "checkpoint/layouts/folder.h"
#include "checkpoint/layouts/megatron_args.h"
#include "checkpoint/layouts/sharding.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define POINTER "latest_checkpointed_iteration.txt"
#define RANK_PATTERN "mp_rank_[0-9]*[0-9]"
#define TP_KEYS "args.tensor_model_parallel_size args.model_parallel_size"
#define PP_KEYS "args.pipeline_model_parallel_size"

/* Where a layer is. With virtual stages, a stage has several chunks of layers, each numbered from 0. */
typedef struct {
    int stage, chunk, number;
} Seat;

/* The file of a stage's rank r is shard stage × tp + r of the store. */
typedef struct {
    Path folder, first; /* of the iteration, and its first file */
    bool staged;        /* the subfolders' names have a stage */
    json_t *facts;      /* of the first file */
    int tp, pp, chunks; /* 0 chunks: there are no virtual stages */
    RowOrder qkv;
    bool gated;
    int layers;
    Seat seats[MODEL_MAX_LAYERS + 1];
} Run;

static bool find_iteration(const char *folder, Path *out, Error *err) {
    StoredText word = {""};
    if (folder_find(folder, POINTER, out) && !folder_read_pointer(out->text, &word, err))
        return false;
    if (!word.text[0] || strcasecmp(word.text, "release") == 0)
        return path_join(out, folder, word.text[0] ? "release" : "", err);
    if (word.text[strspn(word.text, "0123456789")])
        return error_input(err, "%s must hold a number or \"release\"", out->text);
    return folder_path(out, folder, err, "iter_%07llu", strtoull(word.text, NULL, 10));
}

static bool rank_path(const Run *run, int rank, int stage, Path *out, Error *err) {
    return run->staged
               ? folder_path(out, run->folder.text, err, "mp_rank_%02d_%03d/model_optim_rng.pt", rank, stage)
               : folder_path(out, run->folder.text, err, "mp_rank_%02d/model_optim_rng.pt", rank);
}

/* Scans the first file. Release `run->facts` after a failure too. */
static bool open_run(const char *folder, Run *run, Store *store, Error *err) {
    *run = (Run){.facts = json_object()};
    if (!find_iteration(folder, &run->folder, err))
        return false;
    if (!folder_has(run->folder.text, RANK_PATTERN) && folder_has(run->folder.text, "metadata.json"))
        return error_input(
            err,
            "%s is in Megatron's distributed format, which is not read. Save it with --ckpt-format torch",
            run->folder.text);
    run->staged = folder_has(run->folder.text, "mp_rank_[0-9]*_[0-9]*");
    return (run->facts || error_no_memory(err)) && rank_path(run, 0, 0, &run->first, err) &&
           torch_scan(run->first.text, 0, store, run->facts, err);
}

/* Files without arguments leave the degrees to the count of their folders. */
static bool read_degrees(Run *run, Error *err) {
    static const RowOrder QKV_BY_VERSION[] = {ROWS_QKV_STACKED, ROWS_QKV_INTERLEAVED, ROWS_QKV_GROUPED};
    ConfigReader facts = {.object = run->facts, .err = err, .ok = true};
    megatron_args_check(&facts);
    Path ignored;
    int ranks = folder_find(run->folder.text, run->staged ? "mp_rank_[0-9]*_000" : RANK_PATTERN, &ignored);
    int stages = run->staged ? folder_find(run->folder.text, "mp_rank_00_[0-9]*[0-9]", &ignored) : 1;
    run->tp = key_integer(&facts, TP_KEYS, MIN(ranks, SHARDING_MAX_DEGREE), 1, SHARDING_MAX_DEGREE);
    run->pp = key_integer(&facts, PP_KEYS, MIN(stages, SHARDING_MAX_DEGREE), 1, SHARDING_MAX_DEGREE);
    run->staged = run->staged || run->pp > 1;
    run->qkv = QKV_BY_VERSION[(int)MIN(key_positive(&facts, "checkpoint_version", 0, true), 2)];
    return facts.ok || error_context(err, "%s", run->first.text);
}

static bool scan_rank(const Run *run, int shard, Store *store, Error *err) {
    static const char *const SHARED[] = {"iteration", "checkpoint_version", TP_KEYS,
                                         PP_KEYS,     "args.num_layers",    "args.seed"};
    Path path;
    json_t *facts = json_object();
    bool ok = (facts || error_no_memory(err)) &&
              rank_path(run, shard % run->tp, shard / run->tp, &path, err) &&
              torch_scan(path.text, shard, store, facts, err);
    for (size_t i = 0; ok && i < COUNT_OF(SHARED); i++) {
        const json_t *own = key_find(&(ConfigReader){.object = facts}, SHARED[i]);
        const json_t *first = key_find(&(ConfigReader){.object = run->facts}, SHARED[i]);
        if (own && first && !json_equal(own, first))
            ok = error_input(err,
                             "%s and %s disagree on \"%.*s\", so they are shards of different checkpoints. "
                             "Copy all the files from one",
                             run->first.text, path.text, (int)strcspn(SHARED[i], " "), SHARED[i]);
    }
    json_decref(facts);
    return ok;
}

#define QKV_STEMS "self_attention.linear_qkv. self_attention.query_key_value. attention.query_key_value."
#define UP_STEMS "mlp.linear_fc1. mlp.dense_h_to_4h."

/* Megatron Core's names, and then the older ones. */
static const char *const STEMS[PART_COUNT] = {
    [PART_EMBEDDING] = "embedding.word_embeddings.",
    [PART_POSITIONS] = "embedding.position_embeddings.",
    [PART_EMBEDDING_NORM] = "embedding.word_embeddings.norm.",
    [PART_FINAL_NORM] =
        "decoder.final_layernorm. encoder.final_layernorm. encoder.final_norm. transformer.final_layernorm.",
    [PART_HEAD] = "output_layer. lm_head.",
    [PART_ATTENTION_NORM] = "input_layernorm. self_attention.linear_qkv.layer_norm_ input_norm.",
    [PART_QUERY] = QKV_STEMS,
    [PART_KEY] = QKV_STEMS,
    [PART_VALUE] = QKV_STEMS,
    [PART_QUERY_NORM] = "self_attention.q_layernorm.",
    [PART_KEY_NORM] = "self_attention.k_layernorm.",
    [PART_OUTPUT] = "self_attention.linear_proj. self_attention.dense. attention.dense.",
    [PART_MLP_NORM] =
        "pre_mlp_layernorm. mlp.linear_fc1.layer_norm_ post_attention_layernorm. post_attention_norm.",
    [PART_GATE] = UP_STEMS,
    [PART_UP] = UP_STEMS,
    [PART_DOWN] = "mlp.linear_fc2. mlp.dense_4h_to_h.",
};

static Spread spread_at(const Run *run, Seat seat, TensorId tensor) {
    Part part = tensor.part;
    Spread spread = {.shards = {seat.stage * run->tp, run->tp},
                     .stems = part == PART_GATE && !run->gated ? NULL : STEMS[part],
                     .suffixes = tensor.bias ? "bias" : "weight",
                     .order = PARTS_QKV & PART_BIT(part)                             ? run->qkv
                              : run->gated && (part == PART_GATE || part == PART_UP) ? ROWS_GATE_UP
                                                                                     : ROWS_PLAIN};
    char root[24] = "model";
    if (run->chunks)
        snprintf(root, sizeof root, "model%d", seat.chunk);
    if (!part_is_in_layer(part))
        snprintf(spread.prefixes.text, sizeof spread.prefixes.text, "%s. %s.language_model.", root, root);
    else
        snprintf(spread.prefixes.text, sizeof spread.prefixes.text,
                 "%s.decoder.layers.%d. %s.language_model.encoder.layers.%d. "
                 "%s.language_model.transformer.layers.%d.",
                 root, seat.number, root, seat.number, root, seat.number);
    return spread;
}

static Spread locate(const void *context, TensorId tensor) {
    const Run *run = context;
    if (part_is_in_layer(tensor.part))
        return spread_at(run, run->seats[tensor.layer], tensor);
    Seat last = {.stage = run->pp - 1, .chunk = MAX(run->chunks - 1, 0)};
    return spread_at(run, tensor.part == PART_FINAL_NORM || tensor.part == PART_HEAD ? last : (Seat){0},
                     tensor);
}

static bool has_layer(const Run *run, const Store *store, Seat seat) {
    Spread query = spread_at(run, seat, (TensorId){.part = PART_QUERY}),
           up = spread_at(run, seat, (TensorId){.part = PART_UP});
    return sharding_find(store, &query) || sharding_find(store, &up);
}

static void count_chunks(Run *run, const Store *store) {
    for (size_t i = 0; i < store->count; i++) {
        const StoredTensor *stored = &store->tensors[i];
        char *end = NULL;
        long chunk = strncmp(stored->name, "model", 5) == 0 ? strtol(stored->name + 5, &end, 10) : -1;
        if (chunk >= 0 && chunk < MODEL_MAX_LAYERS && end > stored->name + 5 && *end == '.')
            run->chunks = MAX(run->chunks, (int)chunk + 1);
    }
}

/* The layers go once through the stages for each chunk. Stages may hold unequal numbers of them. */
static bool seat_layers(Run *run, const Store *store, const Model *model, const char *config, Error *err) {
    count_chunks(run, store);
    for (int turn = 0; turn < MAX(run->chunks, 1) * run->pp; turn++)
        for (Seat seat = {turn % run->pp, turn / run->pp, 0};
             run->layers <= model->layer_count && has_layer(run, store, seat); seat.number++)
            run->seats[run->layers++] = seat;
    if (run->layers < model->layer_count)
        return error_input(
            err, "%s and the other ranks' files hold %d layers, but %s calls for %d. Are they of one model?",
            run->first.text, run->layers, config, model->layer_count);
    if (run->layers == model->layer_count)
        run->seats[model->layer_count].number = -1;
    return true;
}

static bool index_run(Run *run, const char *config, Model *model, Index *index, Error *err) {
    for (int shard = 1; shard < run->tp * run->pp; shard++)
        if (!scan_rank(run, shard, &index->store, err))
            return false;
    index->tp = run->tp;
    index->pp = run->pp;
    run->gated = model_has(model, (TensorId){.part = PART_GATE});
    if (model->layers[0].heads != model->layers[0].kv_heads)
        run->qkv = ROWS_QKV_GROUPED; /* came after the other orders */
    Sharding sharding = {.context = run, .locate = locate, .config = config, .padded = true};
    Path surplus;
    return seat_layers(run, &index->store, model, config, err) &&
           sharding_index(&sharding, model, index, err) && rank_path(run, run->tp, 0, &surplus, err) &&
           sharding_refuse_surplus(surplus.text, run->tp, err);
}

static bool index_folder(const char *folder, Model *model, Index *index, Error *err) {
    Run run;
    const char *config =
        folder_has(folder, "config.json") ? "config.json" : "its record of the training arguments";
    bool ok = open_run(folder, &run, &index->store, err) && read_degrees(&run, err) &&
              index_run(&run, config, model, index, err);
    json_decref(run.facts);
    return ok;
}

static bool parse_arguments(const char *folder, const Run *run, Model *out, Error *err) {
    ConfigReader facts = {.object = run->facts, .err = err, .ok = true};
    if (!key_find(&facts, "args.hidden_size"))
        return error_input(err, "%s holds no training arguments. Put the model's config.json in %s",
                           run->first.text, folder);
    json_t *config = megatron_args_translate(&facts);
    bool ok = (facts.ok || error_context(err, "%s", run->first.text)) && (config || error_no_memory(err)) &&
              config_parse(folder, config, run->first.text, out, err);
    json_decref(config);
    return ok;
}

static bool read_config(const char *folder, Model *out, Error *err) {
    if (folder_has(folder, "config.json"))
        return config_read(folder, out, err);
    Run run;
    Store store = {0};
    bool ok = open_run(folder, &run, &store, err) && parse_arguments(folder, &run, out, err);
    json_decref(run.facts);
    store_free(&store);
    return ok;
}

static bool detect(const char *folder) {
    return folder_has(folder, POINTER) || folder_has(folder, RANK_PATTERN) || folder_has(folder, "*.distcp");
}

const Layout LAYOUT_MEGATRON = {"megatron", detect, read_config, index_folder};
