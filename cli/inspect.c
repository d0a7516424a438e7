#include "checkpoint/checkpoint.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "common/file.h"
#include "common/host/host.h"
#include "model/plan.h"
#include "text/tokenizer/tokenizer.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    bool quick, json;
} InspectOptions;

static const Option OPTIONS[] = {
    {.name = "quick",
     OPTION_FIELD(InspectOptions, quick),
     .kind = OPTION_SWITCH,
     .help = "check the files' headers and sizes, but do not read the weights"},
    OPTION_JSON(InspectOptions),
};

static bool show_progress(void *context, double share, Error *err) {
    (void)context, (void)err;
    progress_show("reading the weights", share);
    return true;
}

/* Reading checks the checksums of saved shards, and that every number is finite. */
static bool read_weights(const Checkpoint *checkpoint, int threads, Error *err) {
    const Model *model = checkpoint_model(checkpoint);
    Shard whole = shard_of_everything(model);
    Dtype dtype = checkpoint_adapter(checkpoint) ? DTYPE_FP32 : DTYPE_AUTO; /* in which weights are merged */
    Stream stream = {.source = checkpoint_source(checkpoint),
                     .progress = {.hear = show_progress},
                     .pool = pool_create(threads ? threads : host_usable_cores(""), err),
                     .buffer_bytes = STREAM_MAX_BYTES};
    bool ok = stream.pool && stream_open(&stream, shard_weight_bytes(model, &whole, dtype), err);
    for (int slot = 0; ok && slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        if (model_has(model, tensor))
            ok = stream_move(&stream,
                             &(Transfer){.tensor = tensor,
                                         .rect = model_rect(model, tensor),
                                         .shape = shard_shape(model, &whole, tensor, dtype)},
                             err);
    }
    progress_clear();
    stream_close(&stream);
    pool_destroy(stream.pool);
    return ok;
}

/* Each name once, in the files' order, with how many tensors it stands for. With `patterns`, numbers between
 * dots become *, so that a tower of layers takes a few lines. */
static json_t *count_passed_over(const Checkpoint *checkpoint, bool patterns) {
    json_t *counts = json_object();
    for (PassedOver tensor = {0}; checkpoint_next_passed_over(checkpoint, &tensor);) {
        char *name = tensor.name.text;
        for (char *dot = strchr(name, '.'); patterns && dot; dot = strchr(dot + 1, '.')) {
            size_t digits = strspn(dot + 1, "0123456789");
            if (digits > 0 && dot[1 + digits] == '.') {
                dot[1] = '*';
                memmove(dot + 2, dot + 1 + digits, strlen(dot + 1 + digits) + 1);
            }
        }
        json_object_set_new(counts, name,
                            json_integer(json_integer_value(json_object_get(counts, name)) + 1));
    }
    return counts;
}

static json_t *list_passed_over(const Checkpoint *checkpoint) {
    json_t *counts = count_passed_over(checkpoint, false), *names = json_array();
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at))
        json_array_append_new(names, json_string(json_object_iter_key(at)));
    json_decref(counts);
    return names;
}

static void print_passed_over(const Checkpoint *checkpoint) {
    json_t *counts = count_passed_over(checkpoint, true), *count;
    const char *label = "passed over", *pattern;
    json_object_foreach(counts, pattern, count) {
        printf("%-11s %s", label, pattern);
        if (json_integer_value(count) > 1)
            printf(" (%lld)", (long long)json_integer_value(count));
        putchar('\n');
        label = "";
    }
    json_decref(counts);
}

static int expert_width(const Model *model) {
    int width = 0;
    for (int layer = 0; layer < model->layer_count; layer++)
        width = MAX(width, model->layers[layer].expert_mlp);
    return width;
}

/* The first layer that has the block, or else one whose sizes are all 0. */
static const Layer *first_with(const Model *model, BlockKind block) {
    static const Layer NONE;
    for (const Layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        if (layer_has_block(layer, block))
            return layer;
    return &NONE;
}

static const Layer *first_attending(const Model *model) {
    const Layer *with_latents = first_with(model, BLOCK_LATENT);
    return with_latents->heads ? with_latents : first_with(model, BLOCK_ATTENTION);
}

static int count_with(const Model *model, BlockKind block) {
    int count = 0;
    for (int layer = 0; layer < model->layer_count; layer++)
        count += layer_has_block(&model->layers[layer], block);
    return count;
}

static const char *rule_name(const Layer *layer) {
    return layer->rule == RULE_DELTA ? "gated delta" : "Mamba-2";
}

static json_t *describe_recurrent(const Model *model) {
    const Layer *layer = first_with(model, BLOCK_RECURRENT);
    return json_pack("{s:s, s:i, s:i, s:i, s:i, s:i}", "rule", rule_name(layer), "layers",
                     count_with(model, BLOCK_RECURRENT), "heads", layer->heads, "key_heads", layer->kv_heads,
                     "key_size", layer->key_size, "value_size", layer->head_size);
}

static void print_recurrent(const Model *model) {
    const Layer *layer = first_with(model, BLOCK_RECURRENT);
    printf("recurrent   %s in %d layers, with %d heads (%d key) and a state of %d x %d in each head\n",
           rule_name(layer), count_with(model, BLOCK_RECURRENT), layer->heads, layer->kv_heads,
           layer->key_size, layer->head_size);
}

static json_t *describe(const Checkpoint *checkpoint) {
    const Model *model = checkpoint_model(checkpoint);
    StoredLayout layout = checkpoint_layout(checkpoint);
    json_t *object =
        json_pack("{s:s, s:s, s:s, s:i, s:i, s:i, s:i}", "family", model->family->model_type, "layout",
                  layout.name, "dtype", dtype_name(model_stored_dtype(model)), "shards",
                  layout.tp * layout.pp, "tp", layout.tp, "pp", layout.pp, "files", layout.files);
    output_set(&object, "parameters", json_integer((json_int_t)model_parameters(model)));
    output_set(&object, "layers", json_integer(model->layer_count));
    output_set(&object, "hidden", json_integer(model->hidden));
    output_set(&object, "mlp", json_integer(first_with(model, BLOCK_MLP)->mlp));
    if (model->most_experts > 0) {
        output_set(&object, "experts", json_integer(model->most_experts));
        output_set(&object, "chosen_experts", json_integer(model->routing.chosen));
        output_set(&object, "expert_mlp", json_integer(expert_width(model)));
        output_set(&object, "active_parameters", json_integer((json_int_t)model_active_parameters(model)));
    }
    if (count_with(model, BLOCK_RECURRENT) > 0)
        output_set(&object, "recurrent", describe_recurrent(model));
    if (model->wrapper)
        output_set(&object, "text_model_of", json_string(model->wrapper));
    if (checkpoint_adapter(checkpoint))
        output_set(&object, "adapter", output_string(checkpoint_adapter(checkpoint)));
    output_set(&object, "heads", json_integer(first_attending(model)->heads));
    output_set(&object, "kv_heads", json_integer(first_attending(model)->kv_heads));
    output_set(&object, "vocabulary", json_integer(model->vocabulary));
    output_set(&object, "context", json_integer(model->context));
    output_set(&object, "passed_over", list_passed_over(checkpoint));
    return object;
}

static void print_description(const Checkpoint *checkpoint) {
    const Model *model = checkpoint_model(checkpoint);
    StoredLayout layout = checkpoint_layout(checkpoint);
    printf("family      %s", model->family->model_type);
    if (model->wrapper)
        printf(", the text model of %s. The rest is not served", model->wrapper);
    putchar('\n');
    printf("parameters  %" PRIu64 "\n", model_parameters(model));
    printf("sizes       %d layers, hidden %d, MLP %d, %d heads (%d KV), vocabulary %d, context %d\n",
           model->layer_count, model->hidden, first_with(model, BLOCK_MLP)->mlp,
           first_attending(model)->heads, first_attending(model)->kv_heads, model->vocabulary,
           model->context);
    if (count_with(model, BLOCK_RECURRENT) > 0)
        print_recurrent(model);
    if (model->most_experts > 0)
        printf("experts     %d of width %d. A token uses %d, and %" PRIu64 " parameters in all\n",
               model->most_experts, expert_width(model), model->routing.chosen,
               model_active_parameters(model));
    printf("layout      %s\n", layout.name);
    printf("shards      %d (tp %d, pp %d) in %d file%s\n", layout.tp * layout.pp, layout.tp, layout.pp,
           layout.files, layout.files == 1 ? "" : "s");
    printf("dtype       %s\n", dtype_name(model_stored_dtype(model)));
    if (checkpoint_adapter(checkpoint))
        printf("adapter     %s\n", checkpoint_adapter(checkpoint));
    print_passed_over(checkpoint);
    fflush(stdout);
}

static bool inspect(const Settings *settings, const void *values, Error *err) {
    const InspectOptions *options = values;
    ModelPaths paths;
    Checkpoint *checkpoint = model_paths_find(settings->model, settings->adapter, &paths, err)
                                 ? checkpoint_open_adapted(&paths, err)
                                 : NULL;
    if (!checkpoint)
        return false;
    if (!options->json)
        print_description(checkpoint);
    Tokenizer *tokenizer = input_open_tokenizer(settings, err);
    bool has_tokenizer = tokenizer && tokenizer_size(tokenizer) > 0;
    bool ok = tokenizer && (options->quick || (read_weights(checkpoint, settings->threads, err) &&
                                               checkpoint_verify_torch(checkpoint, err)));
    if (options->json && (ok || err->kind == ERROR_INPUT)) {
        json_t *object = describe(checkpoint);
        output_set(&object, "has_tokenizer", json_boolean(has_tokenizer));
        output_set(&object, "damage", ok ? json_null() : output_string(err->message));
        ok = output_json(object, err) && ok;
    } else if (ok) {
        printf("tokenizer   %s\n", has_tokenizer ? "yes" : "none, so prompts must be ids");
        printf("damage      none%s\n", options->quick ? " in the headers; the weights were not read" : "");
    }
    tokenizer_free(tokenizer);
    checkpoint_close(checkpoint);
    return ok;
}

const Command INSPECT_COMMAND = {
    .name = "inspect",
    .brief = "describe a checkpoint, and check it for damage",
    .usage = {.name = "llm-cluster inspect",
              .summary = "Describes a checkpoint, and reads all of it to check for damage.",
              .example = "llm-cluster inspect /models/bloom",
              .settings = SETTINGS_OF_MODEL | SETTING_BIT(SETTING_THREADS),
              .options = OPTIONS,
              .option_count = COUNT_OF(OPTIONS)},
    .options_size = sizeof(InspectOptions),
    .run = inspect,
};
