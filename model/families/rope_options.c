#include "model/families/rope_options.h"

#include "model/families/options.h"

#include <math.h>
#include <strings.h>

#define KNOWN_TYPES "linear, llama3, yarn, longrope, dynamic and proportional"

static RopeScaling read_type(ConfigReader *scaling) {
    static const struct {
        const char *name;
        RopeScaling scaling;
    } TYPES[] = {{"default", ROPE_PLAIN},   {"linear", ROPE_LINEAR},
                 {"llama3", ROPE_LLAMA3},   {"yarn", ROPE_YARN},
                 {"longrope", ROPE_LONG},   {"su", ROPE_LONG},
                 {"dynamic", ROPE_DYNAMIC}, {"proportional", ROPE_PROPORTIONAL}};
    if (key_find(scaling, "full_attention sliding_attention"))
        key_fail(scaling, "\"rope_parameters\" that differ by layer type are not supported for this family");
    if (key_find(scaling, "factor") && !key_find(scaling, "rope_type type"))
        key_fail(scaling, "RoPE scaling has a \"factor\" but no \"rope_type\". Add one of " KNOWN_TYPES);
    const char *name = key_text(scaling, "rope_type type", "default");
    /* The first Phi-3 configs said yarn where they meant longrope. */
    if (strcasecmp(name, "yarn") == 0 && key_find(scaling, "long_factor"))
        return ROPE_LONG;
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (strcasecmp(name, TYPES[i].name) == 0)
            return TYPES[i].scaling;
    key_fail(scaling, "RoPE scaling of type \"%s\" is not supported; " KNOWN_TYPES " are", name);
    return ROPE_PLAIN;
}

static void read_llama3(ConfigReader *scaling, Rope *rope) {
    rope->slow_turns = key_positive(scaling, "low_freq_factor", KEY_REQUIRED, false);
    rope->fast_turns = key_positive(scaling, "high_freq_factor", KEY_REQUIRED, false);
    if (rope->fast_turns < rope->slow_turns)
        key_fail(scaling, "\"high_freq_factor\" must not be below \"low_freq_factor\"");
}

double rope_yarn_magnitude(const Rope *rope, double weight) {
    return rope->factor > 1 ? 1 + 0.1 * weight * log(rope->factor) : 1;
}

static void read_yarn(ConfigReader *scaling, Rope *rope) {
    rope->fast_turns = key_positive(scaling, "beta_fast", 32, false);
    rope->slow_turns = key_positive(scaling, "beta_slow", 1, false);
    rope->rounds_blend = key_flag(scaling, "truncate", true);
    if (rope->theta == 1)
        key_fail(scaling, "YaRN needs a \"rope_theta\" other than 1");
    double above = key_positive(scaling, "mscale", 0, true),
           below = key_positive(scaling, "mscale_all_dim", 0, true);
    double usual = above > 0 && below > 0
                       ? rope_yarn_magnitude(rope, above) / rope_yarn_magnitude(rope, below)
                       : rope_yarn_magnitude(rope, 1);
    rope->magnitude = config_read_multiplier(scaling, "attention_factor", usual);
}

static void read_pair_factors(ConfigReader *scaling, const char *key, int pairs, float *out) {
    const json_t *list = key_find(scaling, key);
    bool ok = pairs <= ROPE_MAX_PAIRS && json_array_size(list) == (size_t)pairs;
    for (int pair = 0; ok && pair < pairs; pair++) {
        double factor = json_number_value(json_array_get(list, (size_t)pair));
        ok = factor >= 1e-20 && factor <= 1e20;
        out[pair] = ok ? (float)factor : 1;
    }
    if (!ok)
        key_fail(scaling, "\"%s\" must list %d numbers above 0, one for each pair of channels that rotate",
                 key, pairs);
}

static void read_long(ConfigReader *scaling, Rope *rope) {
    read_pair_factors(scaling, "short_factor", rope->channels / 2, rope->short_factors);
    read_pair_factors(scaling, "long_factor", rope->channels / 2, rope->long_factors);
    double usual = rope->factor > 1 ? sqrt(1 + log(rope->factor) / log(MAX(rope->original_context, 2))) : 1;
    rope->magnitude = config_read_multiplier(scaling, "attention_factor", usual);
    config_refuse_number(scaling, "short_mscale");
    config_refuse_number(scaling, "long_mscale");
}

/* Phi-3 keeps the original context outside the scaling, and there it counts first. */
static int read_original_context(ConfigReader *outer, ConfigReader *scaling, const Model *model,
                                 RopeScaling type) {
    static const char KEY[] = "original_max_position_embeddings";
    if (type == ROPE_DYNAMIC)
        return model->context;
    ConfigReader from = *scaling;
    if ((type == ROPE_YARN || type == ROPE_LONG) && key_find(outer, KEY))
        from.object = outer->object;
    int context = key_integer(&from, KEY, model->context, 1, MODEL_MAX_CONTEXT);
    scaling->ok = from.ok;
    return context;
}

static void read_scaling(ConfigReader *outer, ConfigReader *scaling, const Model *model, Rope *rope) {
    config_refuse_number(scaling, "llama_4_scaling_beta");
    if (rope->scaling == ROPE_PLAIN)
        return;
    rope->original_context = read_original_context(outer, scaling, model, rope->scaling);
    double usual = KEY_REQUIRED;
    if (rope->scaling == ROPE_YARN || rope->scaling == ROPE_LONG)
        usual = (double)model->context / rope->original_context;
    if (rope->scaling == ROPE_PROPORTIONAL)
        usual = 1;
    rope->factor = key_positive(scaling, "factor", usual, false);
    if (rope->scaling == ROPE_LLAMA3)
        read_llama3(scaling, rope);
    if (rope->scaling == ROPE_YARN)
        read_yarn(scaling, rope);
    if (rope->scaling == ROPE_LONG)
        read_long(scaling, rope);
}

double rope_read(ConfigReader *reader, const RopeSource *source, const Model *model, Rope *out) {
    if ((source->scaling && !json_is_object(source->scaling)) ||
        (source->parameters && !json_is_object(source->parameters)))
        key_fail(reader, "\"rope_scaling\" and \"rope_parameters\" must be objects");
    ConfigReader inner = *reader;
    inner.object = source->parameters;
    out->theta = key_positive(&inner, "rope_theta", source->theta, false);
    double share = key_positive(&inner, "partial_rotary_factor", source->share, true);
    out->channels = (int)(source->head_size * MIN(share, 2));

    inner.object = source->scaling;
    out->scaling = read_type(&inner);
    if (out->scaling == ROPE_PROPORTIONAL && share <= 1) {
        out->turning_pairs = out->channels / 2;
        out->channels = source->head_size;
        share = 1;
    }
    read_scaling(reader, &inner, model, out);
    reader->ok = inner.ok;
    return share;
}

void rope_set_contexts(Model *model) {
    int stated = model->stated_context = model->context;
    for (const Rope *rope = model->ropes; rope < model->ropes + MODEL_MAX_ROPES; rope++) {
        if (rope->scaling == ROPE_LINEAR || rope->scaling == ROPE_YARN) {
            double stretched = fmin(rope->original_context * rope->factor, MODEL_MAX_CONTEXT);
            model->context = MAX(model->context, (int)stretched);
        } else if (rope_follows_length(rope)) {
            model->context = MIN(stated, rope->original_context);
            model->longest_context = rope->scaling == ROPE_DYNAMIC ? MODEL_MAX_CONTEXT : stated;
            return;
        }
    }
}

/* A config that transformers 5 saved keeps theta in "rope_parameters" even if scaling was added by hand. */
RopeSource rope_source(ConfigReader *reader, double usual_share, int head_size) {
    return (RopeSource){.scaling = key_find(reader, "rope_scaling rope_parameters"),
                        .parameters = key_find(reader, "rope_parameters rope_scaling"),
                        .theta = key_positive(reader, "rope_theta rotary_emb_base", 10000, false),
                        .share = key_positive(reader, "rotary_pct partial_rotary_factor", usual_share, true),
                        .head_size = head_size};
}

double config_read_rope(ConfigReader *reader, double usual_share, Model *model) {
    RopeSource source = rope_source(reader, usual_share, model->layers[0].head_size);
    double share = rope_read(reader, &source, model, &model->ropes[0]);
    if (reader->ok)
        rope_set_contexts(model);
    return share;
}
