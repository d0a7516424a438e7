#include "worker/warnings.h"

#include "common/log.h"
#include "model/precision.h"

/* A layer's experts are held in one form, which is floats if no quantized form holds them all. */
static void warn_of_widened_experts(const Model *model, Dtype dtype) {
    int count = 0, first = 0;
    for (int layer = model->layer_count - 1; layer >= 0 && dtype_is_quantized(dtype); layer--) {
        TensorId up = {.part = PART_EXPERT_UP, .layer = layer},
                 down = {.part = PART_EXPERT_DOWN, .layer = layer};
        if (model_has(model, up) && !(dtype_is_quantized(precision_form(model, up, dtype).dtype) &&
                                      dtype_is_quantized(precision_form(model, down, dtype).dtype))) {
            count++;
            first = layer;
        }
    }
    if (count > 0)
        log_line("warning: the experts of layer %d, and of %d more, are not all stored in one quantized "
                 "form, so they are held in 16 bits. Another --dtype would round them",
                 first, count - 1);
}

/* Some configs state a context that their linear factor has already extended, and nothing in them tells. */
static void warn_of_extended_context(const Worker *worker) {
    int stated = worker->model.stated_context;
    if (worker->model.ropes[0].scaling == ROPE_LINEAR && !worker->settings.max_context &&
        worker->limits.max_context > stated)
        log_line("warning: a linear RoPE factor extends the config's context of %d. If the model was not "
                 "trained for more, give --max-context %d",
                 stated, stated);
}

void warn_of_model(const Worker *worker) {
    warn_of_extended_context(worker);
    PrecisionWarning precision = precision_warning(&worker->model, worker->placement.dtype);
    if (precision.text[0])
        log_line("warning: %s", precision.text);
    warn_of_widened_experts(&worker->model, worker->placement.dtype);
    if (worker->model.wrapper)
        log_line("warning: %s is multimodal: only its text model is served", worker->model.wrapper);
}
