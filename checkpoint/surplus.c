#include "checkpoint/surplus.h"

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
    "kv_scale", "k_zero_point", "v_zero_point",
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

bool surplus_check(const Store *store, Range shards, const char *prefix, const char *config, Error *err) {
    size_t length = strlen(prefix);
    for (size_t i = 0; i < store->count; i++) {
        const StoredTensor *stored = &store->tensors[i];
        bool in_shards = stored->shard >= shards.begin && stored->shard < shards.begin + shards.count;
        if (!stored->taken && in_shards && strncmp(stored->name, prefix, length) == 0 && !is_harmless(stored))
            return surplus_refuse(stored, config, err);
    }
    return true;
}
