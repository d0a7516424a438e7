#include "checkpoint/layouts/layout.h"

#include "checkpoint/config.h"
#include "checkpoint/layouts/folder.h"
#include "checkpoint/layouts/sharding.h"

#define FILE_PATTERN "layer_*-model_*-model_states.pt"
#define FILE_NAME "layer_%02d-model_%02d-model_states.pt"

/* The modules with weights are the embedding, the layers and the final norm. Each has a file for each rank,
 * and each file is a shard of the store. */
enum { MODULE_EMBEDDING, MODULE_FIRST_LAYER };

typedef struct {
    Path folder;
    int layers, degree;
} Pipeline;

/* The numbers in the files' names also count the modules that have no weights. */
static int module_number(const Pipeline *pipeline, int module) {
    return module == MODULE_EMBEDDING ? 1 : module + (module <= pipeline->layers ? 2 : 3);
}

static Spread locate(const void *context, TensorId tensor) {
    static const char *const STEMS[PART_COUNT] = {
        [PART_EMBEDDING] = "word_embeddings.",
        [PART_POSITIONS] = "position_embeddings.",
        [PART_EMBEDDING_NORM] = "word_embeddings.norm.",
        [PART_FINAL_NORM] = "",
        [PART_ATTENTION_NORM] = "input_layernorm.",
        [PART_QUERY] = "self_attention.query_key_value.",
        [PART_KEY] = "self_attention.query_key_value.",
        [PART_VALUE] = "self_attention.query_key_value.",
        [PART_OUTPUT] = "self_attention.dense.",
        [PART_MLP_NORM] = "post_attention_layernorm.",
        [PART_UP] = "mlp.dense_h_to_4h.",
        [PART_DOWN] = "mlp.dense_4h_to_h.",
    };
    const Pipeline *pipeline = context;
    int module = part_is_in_layer(tensor.part)    ? MODULE_FIRST_LAYER + tensor.layer
                 : tensor.part == PART_FINAL_NORM ? MODULE_FIRST_LAYER + pipeline->layers
                                                  : MODULE_EMBEDDING;
    return (Spread){.shards = {module * pipeline->degree, pipeline->degree},
                    .stems = STEMS[tensor.part],
                    .suffixes = tensor.bias ? "bias" : "weight",
                    .order = PARTS_QKV & PART_BIT(tensor.part) ? ROWS_QKV_GROUPED : ROWS_PLAIN};
}

static bool module_path(const Pipeline *pipeline, int module, int rank, Path *out, Error *err) {
    return folder_path(out, pipeline->folder.text, err, FILE_NAME, module_number(pipeline, module), rank);
}

static bool measure_degree(Pipeline *pipeline, const Model *model, Error *err) {
    Store store = {0};
    Path path;
    bool ok =
        module_path(pipeline, MODULE_FIRST_LAYER, 0, &path, err) && sharding_scan(path.text, 0, &store, err);
    pipeline->degree = sharding_degree(store_find(&store, "self_attention.query_key_value.weight"),
                                       3 * (int64_t)model->hidden);
    store_free(&store);
    return ok;
}

/* The files are in the folder itself, or in the subfolder that its file "latest" names. */
static bool find_step(const char *folder, Path *out, Error *err) {
    StoredText step = {""};
    return (folder_has(folder, FILE_PATTERN) ||
            (path_join(out, folder, "latest", err) && folder_read_pointer(out->text, &step, err))) &&
           path_join(out, folder, step.text, err);
}

static bool index_folder(const char *folder, Model *model, Index *index, Error *err) {
    Pipeline pipeline = {.layers = model->layer_count};
    Path path;
    if (!find_step(folder, &pipeline.folder, err) || !measure_degree(&pipeline, model, err))
        return false;
    int degree = index->tp = pipeline.degree;
    for (int shard = 0; shard < (model->layer_count + 2) * degree; shard++)
        if (!module_path(&pipeline, shard / degree, shard % degree, &path, err) ||
            !sharding_scan(path.text, shard, &index->store, err))
            return false;
    Sharding sharding = {
        .context = &pipeline, .locate = locate, .config = "config.json", .padded = true, .drifts = true};
    return sharding_index(&sharding, model, index, err) &&
           module_path(&pipeline, MODULE_FIRST_LAYER, degree, &path, err) &&
           sharding_refuse_surplus(path.text, degree, err);
}

static bool read_config(const char *folder, Model *out, Error *err) {
    if (!config_read(folder, out, err))
        return false;
    return out->family == &FAMILY_BLOOM || out->family == &FAMILY_GPT2 ||
           error_input(err,
                       "%s: Megatron-DeepSpeed's files are read only for bloom and gpt2, not for %s. Use the "
                       "Hugging Face files",
                       folder, out->family->model_type);
}

static bool detect(const char *folder) {
    Path step;
    Error ignored;
    return find_step(folder, &step, &ignored) && folder_has(step.text, FILE_PATTERN);
}

const Layout LAYOUT_MEGATRON_DEEPSPEED = {"megatron-deepspeed", detect, read_config, index_folder};
