/* Matrices of E4M3 or E2M1 with their scales. Several tools write these, in nearly the same way, and one
 * checkpoint may mix them. So a module's own tensors say what it is, and the config only gives fp8's block.
 */
#pragma once

#include "checkpoint/encodings/module.h"
#include "json/reader.h"

/* The suffixes of a module's scales. */
#define MINIFLOAT_SCALES "weight_scale_inv", "weight_scale", "scale", "qscale_weight"

/* The block of a config that names none: a scale for the whole matrix, or for each row. */
#define NO_BLOCK ((ScaleBlock){0})
#define MX_BLOCK ((ScaleBlock){1, 32})

/* Reads [rows, columns] from one of `keys`. */
ScaleBlock minifloats_read_block(ConfigReader *reader, const char *keys, ScaleBlock fallback);

/* Notes that some modules are fp8 in that block, and gives their storage. */
Storage minifloats_allow_fp8(ConfigReader *reader, ScaleBlock block, Quantization *quantization);

/* The same for DTYPE_MXFP4 or DTYPE_NVFP4. */
Storage minifloats_allow_fp4(Dtype dtype, Quantization *quantization);

/* A Method's `describe`. */
bool minifloats_describe(const Quantization *quantization, const Module *module, Codes *out, Error *err);
