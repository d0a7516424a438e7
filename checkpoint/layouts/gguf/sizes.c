#include "checkpoint/layouts/gguf/sizes.h"

#include "checkpoint/layouts/gguf/rope.h"

double gguf_head_size(Translation *t) {
    double heads = translation_number(t, "attention.head_count", 1);
    double size = translation_number(t, "attention.key_length",
                                     translation_number(t, "embedding_length", 0) / MAX(heads, 1));
    if (translation_number(t, "attention.value_length", size) != size)
        translation_fail(t,
                         "the key %s.attention.value_length differs from key_length, which is not supported",
                         t->architecture);
    return size;
}

void gguf_add_rotary_attention(Translation *t) {
    COPY("attention.head_count_kv", "num_key_value_heads");
    if (!json_member(t->config, "num_key_value_heads"))
        COPY("attention.head_count", "num_key_value_heads");
    SET("head_dim", translation_json(gguf_head_size(t)));
    SET("rope_parameters", gguf_rope_parameters(t, gguf_head_size(t)));
}

void gguf_add_experts(Translation *t, const char *width) {
    enum { SOFTMAX = 1, SIGMOID = 2, ROOT_SOFTPLUS = 4 };
    NEED("expert_count", "num_local_experts");
    NEED("expert_used_count", "num_experts_per_tok");
    COPY("expert_feed_forward_length", width);
    double number = translation_number(t, "expert_gating_func", 0);
    const char *scoring = number == SOFTMAX         ? "softmax"
                          : number == SIGMOID       ? "sigmoid"
                          : number == ROOT_SOFTPLUS ? "sqrtsoftplus"
                                                    : NULL;
    if (scoring)
        SET("scoring_func", json_string(scoring));
    else if (number != 0)
        translation_fail(t,
                         "the key %s.expert_gating_func is %g; 1 (softmax), 2 (sigmoid) and 4 (sqrtsoftplus) "
                         "are supported",
                         t->architecture, number);
}

void gguf_add_routing(Translation *t) {
    COPY("expert_shared_count", "n_shared_experts");
    COPY("expert_group_count", "n_group");
    COPY("expert_group_used_count", "topk_group");
    COPY("expert_weights_scale", "routed_scaling_factor");
    COPY_FLAG("expert_weights_norm", "norm_topk_prob");
}
