#include "checkpoint/layouts/gguf/rope.h"

#include "checkpoint/encodings/floats.h"
#include "model/rope.h"

#include <math.h>
#include <string.h>

typedef struct {
    float items[ROPE_MAX_PAIRS];
    int count;
} Factors;

static Factors read_factors(Translation *t, const char *name) {
    Factors factors = {0};
    const StoredTensor *stored = store_find(t->store, name);
    if (!stored || stored->dtype == DTYPE_AUTO || stored->blocks || stored->dimensions != 1 ||
        stored->shape[0] > ROPE_MAX_PAIRS) {
        translation_fail(t, "the tensor %s must hold a float for each pair of channels", name);
        return factors;
    }
    Piece row = {.stored = stored, .column_stride = 1};
    Rect all = {{0, 1}, {0, (int)stored->shape[0]}};
    t->ok = t->ok && floats_read(&row, all, factors.items, 0, t->err);
    factors.count = t->ok ? all.columns.count : 0;
    return factors;
}

/* A list that is short for want of memory is refused when the config is read. */
static json_t *list_factors(Translation *t, const char *name) {
    Factors factors = read_factors(t, name);
    json_t *list = json_array();
    for (int pair = 0; pair < factors.count; pair++)
        json_array_append_new(list, json_real(factors.items[pair]));
    return list;
}

/* The parsers round the product of a share and the head's size down. */
static json_t *share_of_head(double channels, double head_size) {
    double share = channels / head_size;
    return translation_json(floor(head_size * share) == channels ? share : (channels + 0.5) / head_size);
}

/* The converter fills yarn_attn_factor from "attention_factor", or else from "attn_factor", which neither
 * transformers nor llama.cpp applies. Only the latter is found below 1, in DeepSeek-R1-0528-Qwen3. */
static void add_yarn(Translation *t, json_t *rope) {
    translation_copy(t, "rope.scaling.original_context_length", rope, "original_max_position_embeddings");
    if (translation_number(t, "rope.scaling.yarn_attn_factor", 1) >= 1)
        translation_copy(t, "rope.scaling.yarn_attn_factor", rope, "attention_factor");
    translation_copy(t, "rope.scaling.yarn_beta_fast", rope, "beta_fast");
    translation_copy(t, "rope.scaling.yarn_beta_slow", rope, "beta_slow");
    translation_copy_flag(t, "rope.scaling.yarn_truncate", rope, "truncate");
}

/* The RoPE as the keys alone have it. A factor without a type is linear, and a factor of 0 is none. */
static json_t *read_keys(Translation *t, double head_size, bool *is_scaled) {
    json_t *rope = json_object();
    translation_set(t, rope, "rope_theta", translation_json(translation_number(t, "rope.freq_base", 10000)));
    translation_set(t, rope, "partial_rotary_factor",
                    share_of_head(translation_number(t, "rope.dimension_count", head_size), head_size));
    translation_key(t, "rope.scaling.original_context_length"); /* Phi-3 has it without any scaling too */
    StoredText named = translation_text(t, "rope.scaling.type");
    const char *type = named.text[0] ? named.text : "linear";
    double factor =
        translation_number(t, "rope.scaling.factor", translation_number(t, "rope.scale_linear", 0));
    bool is_yarn = strcmp(type, "yarn") == 0, takes_factor = is_yarn || strcmp(type, "linear") == 0;
    bool is_long = strcmp(type, "longrope") == 0 && store_find(t->store, GGUF_ROPE_LONG_FACTORS);
    if (!takes_factor && !is_long && strcmp(type, "none") != 0)
        translation_fail(t,
                         "the key %s.rope.scaling.type is \"%s\"; none, linear, yarn, and longrope with its "
                         "factors are supported",
                         t->architecture, type);
    *is_scaled = takes_factor && factor != 0 && (is_yarn || factor != 1);
    translation_set(t, rope, "rope_type", json_string(*is_scaled ? type : "default"));
    if (*is_scaled)
        translation_set(t, rope, "factor", translation_json(factor));
    if (*is_scaled && is_yarn)
        add_yarn(t, rope);
    return rope;
}

static void add_factors(Translation *t, json_t *rope, const char *for_short, const char *for_long,
                        double original_context) {
    translation_set(t, rope, "rope_type", json_string("longrope"));
    translation_set(t, rope, "short_factor", list_factors(t, for_short));
    translation_set(t, rope, "long_factor", list_factors(t, for_long));
    translation_set(t, rope, "attention_factor",
                    translation_json(translation_number(t, "rope.scaling.attn_factor", 1)));
    translation_set(t, t->config, "original_max_position_embeddings", translation_json(original_context));
}

static bool has_long_factors(const Translation *t) {
    return store_find(t->store, GGUF_ROPE_LONG_FACTORS) || store_find(t->store, GGUF_ROPE_SHORT_FACTORS);
}

static void refuse_second_scaling(Translation *t) {
    translation_fail(t, "%s scales its RoPE in two ways at once, which is not supported", t->architecture);
}

/* The converter turns Llama 3's scaling into factors. To a config that is LongRoPE with the same factors for
 * any length. */
json_t *gguf_rope_parameters(Translation *t, double head_size) {
    bool is_scaled, is_long = has_long_factors(t), has_factors = store_find(t->store, GGUF_ROPE_FACTORS);
    json_t *rope = read_keys(t, head_size, &is_scaled);
    double context = translation_number(t, "context_length", 0);
    if (is_scaled + is_long + has_factors > 1)
        refuse_second_scaling(t);
    else if (is_long)
        add_factors(t, rope, GGUF_ROPE_SHORT_FACTORS, GGUF_ROPE_LONG_FACTORS,
                    translation_number(t, "rope.scaling.original_context_length", context));
    else if (has_factors)
        add_factors(t, rope, GGUF_ROPE_FACTORS, GGUF_ROPE_FACTORS, context);
    return rope;
}

json_t *gguf_rope_proportional(Translation *t, double head_size) {
    static const float STOPS_A_PAIR = 1e29f;
    bool is_scaled;
    json_t *rope = read_keys(t, head_size, &is_scaled);
    if (is_scaled || has_long_factors(t))
        refuse_second_scaling(t);
    Factors factors = read_factors(t, GGUF_ROPE_FACTORS);
    int turning = 0;
    while (turning < factors.count && factors.items[turning] == 1)
        turning++;
    bool fits = 2 * factors.count == head_size &&
                translation_number(t, "rope.dimension_count", head_size) == head_size;
    for (int pair = turning; pair < factors.count; pair++)
        fits = fits && factors.items[pair] > STOPS_A_PAIR;
    if (!fits)
        translation_fail(t, "the tensor %s must span a head, with factors of 1 and then of 1e30",
                         GGUF_ROPE_FACTORS);
    translation_set(t, rope, "rope_type", json_string("proportional"));
    translation_set(t, rope, "partial_rotary_factor", share_of_head(2 * turning, head_size));
    return rope;
}
