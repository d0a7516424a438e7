/* The methods by which other tools quantize a Hugging Face folder. Each reads its part of the config, and
 * says where a linear layer's codes are. A variant that is not built is refused by name. */
#pragma once

#include "checkpoint/encodings/module.h"
#include "json/reader.h"

/* Looks in config.json, and then in the files of their own that older tools wrote. If a method is found and
 * `settings` is not NULL, that gets the object which it was read from, and the caller releases it. */
bool quantization_read(const char *folder, Quantization *out, json_t **settings, Error *err);

struct Method {
    const char *name; /* as "quant_method" spells it */
    void (*read_config)(ConfigReader *, Quantization *);
    const char *marks[4]; /* only a quantized module has a tensor with one of these suffixes */
    bool (*describe)(const Quantization *, const Module *, Codes *out, Error *);
};

extern const Method METHOD_AWQ, METHOD_GPTQ, METHOD_BITSANDBYTES, METHOD_COMPRESSED_TENSORS, METHOD_FP8,
    METHOD_FBGEMM_FP8, METHOD_MXFP8, METHOD_MXFP4, METHOD_MODELOPT;

/* NULL if the module is absent or was left in floats. Otherwise one of its tensors. Stacked experts are
 * looked for only in fp8 and fp4. */
const StoredTensor *quantization_find(const Quantization *quantization, const Module *module);
