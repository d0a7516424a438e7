#include "model/family.h"

#include <strings.h>

#define LLAMA_PARTS                                                                                         \
    [PART_EMBEDDING] = "embed_tokens", [PART_FINAL_NORM] = "norm", [PART_HEAD] = "lm_head",                 \
    [PART_ATTENTION_NORM] = "input_layernorm", [PART_QUERY] = "self_attn.q_proj",                           \
    [PART_KEY] = "self_attn.k_proj", [PART_VALUE] = "self_attn.v_proj", [PART_OUTPUT] = "self_attn.o_proj", \
    [PART_MLP_NORM] = "post_attention_layernorm", [PART_GATE] = "mlp.gate_proj", [PART_UP] = "mlp.up_proj", \
    [PART_DOWN] = "mlp.down_proj"

#define FUSED_QKV(name) [PART_QUERY] = (name), [PART_KEY] = (name), [PART_VALUE] = (name)

static const TensorNames LLAMA_NAMES = {.base = "model.", .layers = "layers.", .parts = {LLAMA_PARTS}};

static const TensorNames QWEN3_NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {LLAMA_PARTS, [PART_QUERY_NORM] = "self_attn.q_norm", [PART_KEY_NORM] = "self_attn.k_norm"},
};

static const TensorNames BLOOM_NAMES = {
    .base = "transformer.",
    .layers = "h.",
    .parts = {[PART_EMBEDDING] = "word_embeddings",
              [PART_EMBEDDING_NORM] = "word_embeddings_layernorm",
              [PART_FINAL_NORM] = "ln_f",
              [PART_HEAD] = "lm_head",
              [PART_ATTENTION_NORM] = "input_layernorm",
              FUSED_QKV("self_attention.query_key_value"),
              [PART_OUTPUT] = "self_attention.dense",
              [PART_MLP_NORM] = "post_attention_layernorm",
              [PART_UP] = "mlp.dense_h_to_4h",
              [PART_DOWN] = "mlp.dense_4h_to_h"},
    .activation = "mlp.gelu_impl",
};

static const TensorNames CODEGEN_NAMES = {
    .base = "transformer.",
    .layers = "h.",
    .parts = {[PART_EMBEDDING] = "wte",
              [PART_FINAL_NORM] = "ln_f",
              [PART_HEAD] = "lm_head",
              [PART_ATTENTION_NORM] = "ln_1", /* feeds the MLP too */
              FUSED_QKV("attn.qkv_proj"),
              [PART_OUTPUT] = "attn.out_proj",
              [PART_UP] = "mlp.fc_in",
              [PART_DOWN] = "mlp.fc_out"},
};

static const TensorNames GPT2_NAMES = {
    .base = "transformer.",
    .layers = "h.",
    .parts = {[PART_EMBEDDING] = "wte",
              [PART_POSITIONS] = "wpe",
              [PART_FINAL_NORM] = "ln_f",
              [PART_HEAD] = "lm_head",
              [PART_ATTENTION_NORM] = "ln_1",
              FUSED_QKV("attn.c_attn"),
              [PART_OUTPUT] = "attn.c_proj",
              [PART_MLP_NORM] = "ln_2",
              [PART_UP] = "mlp.c_fc",
              [PART_DOWN] = "mlp.c_proj"},
};

static const TensorNames NEOX_NAMES = {
    .base = "gpt_neox.",
    .layers = "layers.",
    .parts = {[PART_EMBEDDING] = "embed_in",
              [PART_FINAL_NORM] = "final_layer_norm",
              [PART_HEAD] = "embed_out",
              [PART_ATTENTION_NORM] = "input_layernorm",
              FUSED_QKV("attention.query_key_value"),
              [PART_OUTPUT] = "attention.dense",
              [PART_MLP_NORM] = "post_attention_layernorm",
              [PART_UP] = "mlp.dense_h_to_4h",
              [PART_DOWN] = "mlp.dense_4h_to_h"},
    .activation = "mlp.act",
};

#define LIKE_LLAMA \
    .norm = NORM_RMS, .position = POSITION_ROTARY, .activation = ACTIVATION_SILU, .norm_epsilon = 1e-6f
#define LIKE_GPT .norm = NORM_LAYER, .norm_epsilon = 1e-5f

// clang-format off
const Family FAMILIES[] = {
    {.model_type = "llama", LIKE_LLAMA, .names = &LLAMA_NAMES, .context = 2048},
    {.model_type = "mistral", LIKE_LLAMA, .names = &LLAMA_NAMES, .context = 131072},
    {.model_type = "qwen2", LIKE_LLAMA, .names = &LLAMA_NAMES, .context = 32768, .biases = PARTS_QKV},
    {.model_type = "qwen3", LIKE_LLAMA, .names = &QWEN3_NAMES, .context = 32768, .head_size = 128},
    {.model_type = "bloom", LIKE_GPT, .names = &BLOOM_NAMES, .context = 2048, .qkv = QKV_PER_HEAD,
     .position = POSITION_ALIBI, .activation = ACTIVATION_GELU_TANH, .biases = PARTS_ATTENTION | PARTS_MLP,
     .tied = true},
    {.model_type = "codegen", LIKE_GPT, .names = &CODEGEN_NAMES, .context = 2048, .qkv = QKV_FOUR_BLOCKS,
     .position = POSITION_ROTARY, .pairing = ROTARY_ADJACENT, .activation = ACTIVATION_GELU_TANH,
     .biases = PARTS_MLP | PART_BIT(PART_HEAD), .parallel_residual = true},
    {.model_type = "gpt2", LIKE_GPT, .names = &GPT2_NAMES, .context = 1024, .qkv = QKV_STACKED,
     .position = POSITION_LEARNED, .activation = ACTIVATION_GELU_TANH, .biases = PARTS_ATTENTION | PARTS_MLP,
     .tied = true, .transposed = true},
    {.model_type = "gpt_neox", LIKE_GPT, .names = &NEOX_NAMES, .context = 2048, .qkv = QKV_PER_HEAD,
     .position = POSITION_ROTARY, .activation = ACTIVATION_GELU_ERF, .biases = PARTS_ATTENTION | PARTS_MLP,
     .parallel_residual = true},
};
// clang-format on
const size_t FAMILY_COUNT = COUNT_OF(FAMILIES);

const Family *family_find(const char *model_type) {
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        if (strcasecmp(FAMILIES[i].model_type, model_type) == 0)
            return &FAMILIES[i];
    return NULL;
}
