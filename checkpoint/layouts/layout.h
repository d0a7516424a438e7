/* A layout is a way to spread a model over files. layout.c has the table of them. */
#pragma once

#include "checkpoint/index.h"

typedef struct {
    const char *name;

    /* Whether the folder has a file that only this layout would have. It may still be incomplete. */
    bool (*detect)(const char *folder);

    /* Needs no weights, unless the layout keeps its config among them. */
    bool (*read_config)(const char *folder, Model *out, Error *err);

    /* Scans the files and adds every tensor's pieces. May settle what the config left open. */
    bool (*index)(const char *folder, Model *model, Index *index, Error *err);
} Layout;

/* A folder with no weights is taken for Hugging Face's, whose config.json it may have. */
const Layout *layout_of(const char *folder);

bool layout_finds_weights(const char *folder);

/* model.safetensors or pytorch_model.bin, or the files that an index of either names. */
extern const Layout LAYOUT_HUGGINGFACE;

/* DeepSpeed-inference: the files that ds_inference_config.json names. */
extern const Layout LAYOUT_DEEPSPEED;

/* Meta's consolidated.NN.pth and Mistral's consolidated.safetensors. */
extern const Layout LAYOUT_META;

/* Megatron-DeepSpeed: layer_XX-model_YY-model_states.pt. */
extern const Layout LAYOUT_MEGATRON_DEEPSPEED;

/* Megatron-LM: mp_rank_TT_PPP/model_optim_rng.pt. */
extern const Layout LAYOUT_MEGATRON;

/* llama.cpp's one file, or split set. Here `folder` may be that file. */
extern const Layout LAYOUT_GGUF;

/* What `llm-cluster reshard` saves: shards.json and its files. */
extern const Layout LAYOUT_SAVED;
