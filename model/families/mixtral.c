/* Mixtral 8x7B and 8x22B: Mistral with experts in place of its MLPs. */
#include "model/families/llama.h"

static const TensorNames NAMES = {
    .base = "model.",
    .layers = "layers.",
    .parts = {LLAMA_ENDS, LLAMA_NORMS, LLAMA_ATTENTION, MIXTRAL_EXPERTS},
    .stacked = STACKED_EXPERTS,
};

static void read_config(ConfigReader *reader, Model *model) {
    llama_read_maths(reader, model);
    config_set_every_window(reader, config_read_window(reader, 0), model);
    config_replace_mlps(config_read_routing(reader, SCORE_SOFTMAX, model), model);
}

const Family FAMILY_MIXTRAL = {
    .model_type = "mixtral",
    .names = &NAMES,
    .defaults = JSON_TEXT(
        {"num_key_value_heads" : 8, "num_experts_per_tok" : 2, "rms_norm_eps" : 1e-5, "rope_theta" : 1e6}),
    LLAMA_MATHS,
    .context = 131072,
    .read_config = read_config,
};
