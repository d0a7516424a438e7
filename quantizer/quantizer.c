#include "quantizer/quantizer.h"

#include "quantizer/awq_files.h"
#include "quantizer/state.h"

#include <stdlib.h>

enum { SMALLEST_GROUP = 16 };

/* NULL for a model that can be quantized. AWQ moves scales into the norm or the matrix before each matrix. */
static const char *find_obstacle(const Model *model) {
    if (model->most_experts > 0)
        return "experts";
    if (model->parts & PART_BIT(PART_RECURRENT_OUTPUT))
        return "recurrent layers";
    if (model->parts & PART_BIT(PART_MIXED_NORM))
        return "norms after its blocks";
    if (model->parts & PART_BIT(PART_LATENT_OUTPUT))
        return "latent attention";
    return model->wrapper ? "parts besides its text model" : NULL;
}

bool quantizer_choose_group_size(const Model *model, int *group_size, Error *err) {
    const char *obstacle = find_obstacle(model);
    if (obstacle)
        return error_input(err,
                           "`quantize` does not handle %s, which has %s. Serve it with --dtype int4, or save "
                           "that with `llm-cluster reshard`",
                           model->wrapper ? model->wrapper : model->family->model_type, obstacle);
    int widths = model->hidden, key_rows = 0;
    const Layer *first = model->layers;
    for (const Layer *layer = first; layer < first + model->layer_count; layer++) {
        widths |= layer->mlp | layer->heads * layer->head_size;
        key_rows |= layer->kv_heads * layer->head_size;
    }
    int largest = MIN(widths & -widths, SEGMENT_COLUMNS); /* the largest power of 2 that divides them all */
    if (largest < SMALLEST_GROUP || key_rows % AWQ_WORD_ROWS)
        return error_input(
            err,
            "the AWQ layout cannot hold this model: its matrices need inputs in multiples of %d, "
            "and outputs in multiples of %d. Serve it with --dtype int4",
            SMALLEST_GROUP, AWQ_WORD_ROWS);
    if (*group_size > largest)
        return error_input(
            err, "in the AWQ layout, --group-size must divide the widths %d, %d and %d. Give %d or less",
            model->hidden, first->heads * first->head_size, first->mlp, largest);
    *group_size = *group_size ? *group_size : largest;
    return true;
}

/* The calibration lets go of the layer's weights before they are read again to be changed. */
static bool quantize_layer(const Quantizing *job, const Destination *destination, State *state, Error *err) {
    FloatLayer layer = {.job = job, .model = checkpoint_model(job->checkpoint), .number = state->layers_done};
    bool ok = calibration_run(job, layer.number, state->residual, layer.inputs, err) &&
              layer_read(&layer, err) && layer_scale(&layer, err) &&
              awq_files_write_layer(&layer, destination, err);
    layer_free(&layer);
    state->layers_done++;
    return ok && state_save(state, destination, err);
}

static bool resume_or_begin(const Quantizing *job, Destination *destination, State *state, Error *err) {
    destination->keep = true;
    if (!state_load(job, destination, state, err))
        return false;
    if (state->layers_done > 0 && awq_files_exist(job, destination, state->layers_done))
        return true;
    destination->keep = false;
    state->layers_done = 0;
    state_remove(destination);
    return awq_files_write_ends(job, destination, err);
}

bool quantizer_run(const Quantizing *job, Error *err) {
    static const DestinationKind KIND = {.mark = HUGGINGFACE_UNFINISHED,
                                         .last = "model.safetensors.index.json",
                                         .files = "@(" AWQ_FILES "|" STATE_FILES ")",
                                         .resumes = true};
    int layers = checkpoint_model(job->checkpoint)->layer_count;
    Destination destination;
    State state = {0};
    bool ok = destination_open(job->to, &KIND, &destination, err) &&
              resume_or_begin(job, &destination, &state, err) &&
              awq_files_write_config(job, &destination, err) &&
              quantizer_report(job, state.layers_done, 0, err);
    while (ok && state.layers_done < layers) {
        ok = quantize_layer(job, &destination, &state, err);
        destination.keep |= ok;
    }
    ok = ok && awq_files_finish(job, &destination, err);
    if (ok)
        state_remove(&destination);
    destination_close(&destination);
    free(state.residual);
    return ok;
}
