/* Finds and checks the tensors of one quantized linear layer. */
#pragma once

#include "checkpoint/encodings/codes.h"
#include "checkpoint/encodings/quantization.h"

/* A linear layer, whose tensors' names all start with `name`. */
typedef struct {
    const Store *store;
    const char *name;
    int rows, columns; /* outputs and inputs */

    /* Where its tensors hold all of a layer's experts, `name` is that of the weights themselves. */
    int experts, expert; /* how many, or 0; and the one that is wanted */
    bool transposed;     /* in floats, each expert would be [inputs][outputs] */
    bool has_halves;     /* its rows are those of a gate, and then those of an up */
    int first_row;       /* of the half that is wanted */
} Module;

/* NULL where absent. For stacked experts, "weight_scale" is NAME_scale or NAME_weight_scale. */
const StoredTensor *module_find(const Module *module, const char *suffix);

#define FLOAT_TYPES "F32, F16 or BF16"

/* What a tensor must be. */
typedef struct {
    const char *suffix;
    const char *type; /* as safetensors spells it, or FLOAT_TYPES */
    int dimensions;   /* 0: any shape will do */
    int64_t shape[2];
} Expected;

/* Gives the tensor, or NULL and an input error. */
const StoredTensor *module_need(const Module *module, Expected expected, Error *err);

/* The size of a dimension; 0 if the tensor is NULL or lacks it. */
int64_t module_extent(const StoredTensor *stored, int dimension);

/* The config's bits, or if they vary by layer, the ones that pack the module's columns in that many words. */
int module_bits(const Quantization *quantization, const Module *module, int64_t words);

/* Groups the columns as the config says, or if that varies by layer, into `stored_groups`. Gives their
 * number. */
int module_group_columns(const Quantization *quantization, const Module *module, int64_t stored_groups,
                         Codes *codes);

/* Then scatters the groups, if the module has a map with that suffix which says anything new. */
bool module_scatter(const Module *module, const char *suffix, Codes *codes, Error *err);

/* Finds whether all of a vector of `count` floats is `value`. */
bool module_is_constant(const StoredTensor *vector, int count, float value, bool *out, Error *err);
