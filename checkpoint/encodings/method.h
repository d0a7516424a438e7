/* The methods by which other tools quantize a Hugging Face folder. Each reads its part of the config, and
 * says where a linear layer's codes are. A variant that is not built is refused by name. */
#pragma once

#include "checkpoint/encodings/codes.h"
#include "model/model.h"
#include "json/reader.h"

typedef struct Method Method;

/* What the config says. */
typedef struct {
    const Method *method; /* NULL if the folder is not quantized */
    Storage storage;      /* of the layers' matrices; the files have the last word */
    int group_size;       /* 0 for a whole row */
    bool varies;          /* some layers have other bits or groups */
    bool zeros_less_one;  /* GPTQ's first format */
    bool scatters;        /* activation order */
} Quantization;

/* Looks in config.json, and then in the files of their own that older tools wrote. */
bool quantization_read(const char *folder, Quantization *out, Error *err);

/* Sets the storage of the layers' matrices to what the config claims. */
void quantization_claim(const Quantization *quantization, Model *model);

/* A linear layer, whose tensors' names all start with `name`. */
typedef struct {
    const Store *store;
    const char *name;
    int rows, columns; /* outputs and inputs */
} Module;

struct Method {
    const char *name; /* as "quant_method" spells it */
    void (*read_config)(ConfigReader *, Quantization *);
    const char *marks[2]; /* only a quantized module has a tensor with one of these suffixes */
    bool (*describe)(const Quantization *, const Module *, Codes *out, Error *);
};

extern const Method METHOD_AWQ, METHOD_GPTQ, METHOD_BITSANDBYTES, METHOD_COMPRESSED_TENSORS;

/* NULL if the module is absent or was left in floats. Otherwise one of its tensors. */
const StoredTensor *quantization_find(const Quantization *quantization, const Module *module);
