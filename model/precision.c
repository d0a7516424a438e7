#include "model/precision.h"

#include <stdio.h>
#include <string.h>

/* Quantiles of the normal distribution, from the QLoRA paper (Dettmers and others, 2023). */
static const float NF4_LEVELS[LEVELS] = {-1.0f,         -0.696192801f, -0.525073051f,  -0.394917488f,
                                         -0.284441382f, -0.18477343f,  -0.0910500363f, 0.0f,
                                         0.0795802996f, 0.160930201f,  0.246112302f,   0.337915242f,
                                         0.440709829f,  0.562617004f,  0.722956836f,   1.0f};

/* A sign, two bits of exponent and one of fraction, as bitsandbytes has them, but in rising order. */
static const float FP4_LEVELS[LEVELS] = {
    -1.0f, -8.0f / 12, -0.5f,     -4.0f / 12, -0.25f,    -2.0f / 12, -1.0f / 192, 0.0f,
    0.0f,  1.0f / 192, 2.0f / 12, 0.25f,      4.0f / 12, 0.5f,       8.0f / 12,   1.0f};

static int default_group_size(Dtype dtype) {
    return dtype_has_levels(dtype) ? 64 : SEGMENT_COLUMNS;
}

static Dtype natural_dtype(Dtype stored) {
    return stored == DTYPE_FP32 || stored == DTYPE_AUTO ? DTYPE_FP16 : stored;
}

bool precision_choose(Model *model, Dtype *dtype, int group_size, Error *err) {
    Dtype stored = model_stored_dtype(model);
    if (*dtype == DTYPE_AUTO)
        *dtype = natural_dtype(stored);
    model->group_size = group_size;
    if (group_size && !dtype_is_quantized(*dtype))
        return error_input(err, "--group-size has no effect on %s weights. Leave it out, or add --dtype int4",
                           dtype_name(*dtype));
    if (group_size && *dtype == stored)
        return error_input(err,
                           "the checkpoint is %s already, and keeps its own groups. Leave out --group-size",
                           dtype_name(stored));
    return true;
}

/* The embedding and the head bear rounding worse than the layers do, so they never get fewer than 8 bits.
 * A final layer norm also leaves a few channels hundreds of times larger than the rest, which magnify it:
 * in int8, GPT-2's head alone adds 6% to its perplexity, and all its layers 0.1%. */
static Dtype table_dtype(const Model *model, Part part) {
    bool is_head = part == PART_HEAD || model->tied;
    return is_head && model->norm == NORM_LAYER ? DTYPE_FP16 : DTYPE_INT8;
}

Storage precision_form(const Model *model, TensorId tensor, Dtype dtype) {
    if (!dtype_is_quantized(dtype))
        return (Storage){.dtype = dtype};
    if (part_is(tensor.part, TRANSPOSED))
        return (Storage){.dtype = DTYPE_FP16};
    Storage stored = model_storage(model, tensor);
    bool is_table = !part_is_in_layer(tensor.part);
    Storage form = {.dtype = dtype == model_stored_dtype(model) ? natural_dtype(stored.dtype)
                             : is_table                         ? table_dtype(model, tensor.part)
                             : part_is(tensor.part, DELICATE)   ? DTYPE_FP16
                                                                : dtype};
    if (form.dtype == stored.dtype)
        return stored;
    if (dtype_is_quantized(form.dtype) && !is_table) {
        int group_size = model->group_size ? model->group_size : default_group_size(dtype);
        form.scale_columns = group_size < SEGMENT_COLUMNS ? group_size : 0;
        form.zero_points = dtype == DTYPE_INT4;
    }
    if (dtype_has_levels(form.dtype))
        memcpy(form.levels, dtype == DTYPE_NF4 ? NF4_LEVELS : FP4_LEVELS, sizeof form.levels);
    return form;
}

Dtype precision_native(const Model *model) {
    bool is_wide = model->stated_dtype == DTYPE_BF16 ||
                   (model->stated_dtype == DTYPE_AUTO && dtype_is_quantized(model_stored_dtype(model)));
    for (Part part = 0; part < PART_COUNT; part++)
        is_wide |= model->storage[part].dtype == DTYPE_BF16;
    for (int i = 0; i < MODEL_MAX_OTHER_STORAGE; i++)
        is_wide |= model->other_storage[i].dtype == DTYPE_BF16;
    return is_wide ? DTYPE_BF16 : DTYPE_FP16;
}

Dtype precision_activations(Dtype dtype, Dtype native) {
    Dtype floats = dtype_is_quantized(dtype) ? native : dtype;
    return floats == DTYPE_BF16 ? DTYPE_BF16 : DTYPE_FP16;
}

PrecisionWarning precision_warning(const Model *model, Dtype dtype) {
    PrecisionWarning warning = {""};
    Dtype stored = model_stored_dtype(model);
    if (dtype_is_quantized(dtype) && dtype_is_quantized(stored) && dtype != stored)
        snprintf(
            warning.text, sizeof warning.text,
            "--dtype %s requantizes a checkpoint that is stored in %s, so its weights are rounded twice. "
            "Leave out --dtype to keep them as they are",
            dtype_name(dtype), dtype_name(stored));
    return warning;
}

PrecisionName precision_name(const Model *model, Dtype dtype) {
    PrecisionName name;
    if (model->group_size && model->group_size != default_group_size(dtype))
        snprintf(name.text, sizeof name.text, "%s-g%d", dtype_name(dtype), model->group_size);
    else
        snprintf(name.text, sizeof name.text, "%s", dtype_name(dtype));
    return name;
}
