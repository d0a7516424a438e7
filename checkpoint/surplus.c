#include "checkpoint/surplus.h"

#include <stdlib.h>
#include <string.h>

/* Buffers that writers are known to save and that change no answer, by the ends of their names. */
static const char *const HARMLESS[] = {
    /* Tables that follow from the config */
    "rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached", "rope.freqs",
    "attn.embed_positions", "attention.norm_factor",
    /* Causal masks, whatever they are called */
    "attn.bias", "attention.bias", "masked_bias", "causal_mask",
    /* How to round activations or the KV cache, which we hold in our own precision */
    "input_scale", "input_zero_point", "output_scale", "output_zero_point", "q_scale", "k_scale", "v_scale",
    "kv_scale", "k_zero_point", "v_zero_point", "k_bias", "v_bias", "input_global_scale", "activation_scale",
    "qscale_act", "gate_up_proj_activation_scale", "down_proj_activation_scale", "gate_up_proj_input_scale",
    "down_proj_input_scale", "input_scale_ub",
    /* A packed matrix's shape, and Transformer Engine's training statistics */
    "weight_shape", "_extra_state"};

static bool is_harmless(const StoredTensor *stored) {
    size_t length = strlen(stored->name);
    for (size_t i = 0; i < COUNT_OF(HARMLESS); i++) {
        if (strlen(HARMLESS[i]) > length)
            continue;
        const char *end = stored->name + length - strlen(HARMLESS[i]);
        if (strcmp(end, HARMLESS[i]) == 0 && (end == stored->name || end[-1] == '.'))
            return true;
    }
    return false;
}

bool surplus_refuse(const StoredTensor *stored, const char *config, Error *err) {
    return error_input(err, "%s holds %s, which %s leaves no place for. Are they of one model?", stored->path,
                       stored_text(stored->name, strlen(stored->name)).text, config);
}

static bool is_in_scope(const StoredTensor *stored, SurplusScope scope) {
    size_t length = strlen(scope.prefix);
    if (!range_has(scope.shards, stored->shard) || strncmp(stored->name, scope.prefix, length) != 0)
        return false;
    char *end;
    long layer = strtol(stored->name + length, &end, 10);
    return *end != '.' || !range_has(scope.spared_layers, layer);
}

bool surplus_check(const Store *store, SurplusScope scope, const char *config, Error *err) {
    for (size_t i = 0; i < store->count; i++) {
        const StoredTensor *stored = &store->tensors[i];
        if (!stored->taken && is_in_scope(stored, scope) && !is_harmless(stored))
            return surplus_refuse(stored, config, err);
    }
    return true;
}
