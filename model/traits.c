#include "model/traits.h"

#include "common/random.h"
#include "common/tensor/half.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGEST "%016" PRIx64

PRINTF_LIKE(3) static void add(Traits *traits, const char *name, const char *format, ...) {
    assert(traits->count < MOST_TRAITS);
    Trait *trait = &traits->items[traits->count++];
    snprintf(trait->name, sizeof trait->name, "%s", name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(trait->value, sizeof trait->value, format, arguments);
    va_end(arguments);
}

void traits_add_digest(Traits *traits, const char *name, uint64_t digest) {
    add(traits, name, DIGEST, digest);
}

/* A size of 0 is left out, so that a model's digest stays as it is when layers gain a kind of size. */
static uint64_t mix_further_sizes(uint64_t digest, const Layer *layer) {
    uint64_t sizes[] = {(uint64_t)layer->absent,
                        (uint64_t)(layer->absent >> 64),
                        layer->rule,
                        (uint64_t)layer->key_size,
                        (uint64_t)layer->taps,
                        (uint64_t)layer->query_rank,
                        (uint64_t)layer->latent,
                        (uint64_t)layer->rotary_key,
                        (uint64_t)layer->bundle,
                        (uint64_t)layer->value_size,
                        layer->choice,
                        (uint64_t)layer->group,
                        layer->overlaps,
                        (uint64_t)layer->expert_latent};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i])
            digest = random_mix(random_mix(digest, i), sizes[i]);
    return digest;
}

static void add_sizes(Traits *traits, const Model *model) {
    add(traits, "layers", "%d", model->layer_count);
    add(traits, "hidden size", "%d", model->hidden);
    const Layer *first = &model->layers[0];
    add(traits, "MLP size", "%d", first->mlp);
    add(traits, "heads", "%d of %d channels, %d for keys", first->heads, first->head_size, first->kv_heads);
    uint64_t digest = 0;
    for (const Layer *layer = first; layer < first + model->layer_count; layer++) {
        int shape[] = {(int)layer->mixer, layer->heads,   layer->kv_heads,  layer->head_size,
                       layer->mlp,        layer->experts, layer->expert_mlp};
        for (size_t i = 0; i < COUNT_OF(shape); i++)
            digest = random_mix(digest, (uint64_t)shape[i]);
        digest = mix_further_sizes(digest, layer);
    }
    traits_add_digest(traits, "shapes of the layers", digest);
    add(traits, "vocabulary", "%d", model->vocabulary);
}

/* Configs spell the same frequencies in several ways, so it is the frequencies that count. */
static uint64_t rope_digest(const Rope *rope) {
    uint64_t digest = random_mix(rope->pairing, float_bits(multiplier_or_one(rope->magnitude)));
    for (int pair = 0; pair < rope->channels / 2; pair++)
        digest = random_mix(digest, float_bits(rope_frequency(rope, pair)));
    return digest;
}

static void add_positions(Traits *traits, const Model *model) {
    if (model->position != POSITION_ROTARY) {
        static const char *const NAMES[] = {
            [POSITION_ALIBI] = "ALiBi", [POSITION_LEARNED] = "learned", [POSITION_NONE] = "none"};
        add(traits, "positions", "%s", NAMES[model->position]);
        return;
    }
    uint64_t of_ropes[MODEL_MAX_ROPES], digest = 0;
    for (int i = 0; i < MODEL_MAX_ROPES; i++)
        of_ropes[i] = rope_digest(&model->ropes[i]);
    for (int layer = 0; layer < model->layer_count; layer++)
        digest = random_mix(digest, of_ropes[model->layers[layer].rope]);
    add(traits, "positions", "RoPE " DIGEST, digest);
}

static void add_attention(Traits *traits, const Model *model) {
    uint64_t digest = 0;
    int widest = 0;
    for (int layer = 0; layer < model->layer_count; layer++) {
        digest = random_mix(digest, (uint64_t)model->layers[layer].window);
        widest = MAX(widest, model->layers[layer].window);
    }
    if (widest)
        add(traits, "sliding windows", "up to %d, " DIGEST, widest, digest);
    else
        add(traits, "sliding windows", "none");
    add(traits, "attention scale", "%.9g in the first layer, %.9g in the last",
        model->layers[0].attention_scale, model->layers[model->layer_count - 1].attention_scale);
}

static void add_latents_and_streams(Traits *traits, const Model *model) {
    const IndexerShape *indexer = &model->indexer;
    if (model->latent_epsilon != 0)
        add(traits, "latents' norm", "epsilon %.9g", model->latent_epsilon);
    if (indexer->chosen)
        add(traits, "indexer", "chooses %d with %d heads of %d channels, which rotate in %s", indexer->chosen,
            indexer->heads, indexer->head_size, indexer->pairing == ROTARY_HALVES ? "halves" : "pairs");
    if (model->streams.count)
        add(traits, "residual streams", "%d, %d iterations, epsilon %.9g", model->streams.count,
            model->streams.iterations, model->streams.epsilon);
}

static void add_routing(Traits *traits, const Routing *routing) {
    static const char *const SCORINGS[] = {
        [SCORE_SOFTMAX] = "softmax", [SCORE_SIGMOID] = "sigmoid", [SCORE_ROOT_SOFTPLUS] = "root of softplus"};
    add(traits, "experts chosen", "%d, from %d of %d groups", routing->chosen, routing->kept_groups,
        routing->groups);
    add(traits, "experts' weights", "%s of %.9g x, %s, times %.9g", SCORINGS[routing->scoring],
        routing->logit_scale, routing->normalized ? "normalized" : "not normalized", routing->weight_scale);
}

static void add_multipliers(Traits *traits, const Model *model) {
    add(traits, "multipliers", "embedding %.9g, branches %.9g, logits %.9g",
        multiplier_or_one(model->embedding_multiplier), multiplier_or_one(model->branch_multiplier),
        multiplier_or_one(model->logit_multiplier));
    add(traits, "limits", "activations %.9g, logits %.9g", model->activation_limit, model->logit_cap);
}

Traits traits_of_maths(const Model *model) {
    static const char *const ACTIVATIONS[] = {
        [ACTIVATION_SILU] = "silu", [ACTIVATION_GELU_ERF] = "gelu", [ACTIVATION_GELU_TANH] = "gelu_new",
        [ACTIVATION_RELU] = "relu", [ACTIVATION_OSS] = "gpt-oss's", [ACTIVATION_RELU_SQUARED] = "relu2"};
    Traits traits = {0};
    add_sizes(&traits, model);
    add(&traits, "activation", "%s", ACTIVATIONS[model->activation]);
    add(&traits, "norm", "%s, epsilon %.9g%s%s", model->norm == NORM_RMS ? "RMS" : "layer",
        model->norm_epsilon, model->norms_add_one ? ", 1 + weight" : "",
        model->norms_values ? ", on values too" : "");
    add(&traits, "residual", "%s", model->parallel_residual ? "parallel" : "sequential");
    add_positions(&traits, model);
    add_attention(&traits, model);
    add_routing(&traits, &model->routing);
    add_multipliers(&traits, model);
    add_latents_and_streams(&traits, model);
    return traits;
}

static int compare_tokens(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

void traits_add_end_tokens(Traits *traits, const Model *model) {
    enum { MOST_LISTED = 8 };
    int32_t sorted[MODEL_MAX_EOS];
    memcpy(sorted, model->eos, sizeof sorted);
    qsort(sorted, (size_t)model->eos_count, sizeof *sorted, compare_tokens);
    char list[sizeof traits->items->value] = "none";
    uint64_t digest = 0;
    for (int i = 0, used = 0; i < model->eos_count; i++) {
        digest = random_mix(digest, (uint64_t)sorted[i]);
        if (i < MOST_LISTED)
            used += snprintf(list + used, sizeof list - (size_t)used, "%s%d", i ? " " : "", sorted[i]);
    }
    if (model->eos_count <= MOST_LISTED)
        add(traits, "end tokens", "%s", list);
    else
        add(traits, "end tokens", "%d of them, " DIGEST, model->eos_count, digest);
}
