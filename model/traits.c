#include "model/traits.h"

#include "common/half.h"
#include "common/random.h"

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

static void add_sizes(Traits *traits, const Model *model) {
    add(traits, "layers", "%d", model->layers);
    add(traits, "hidden size", "%d", model->hidden);
    add(traits, "MLP size", "%d", model->mlp);
    add(traits, "heads", "%d of %d channels, %d for keys", model->heads, model->head_size, model->kv_heads);
    add(traits, "vocabulary", "%d", model->vocabulary);
}

/* Configs spell the same frequencies in several ways, so it is the frequencies that count. */
static void add_positions(Traits *traits, const Model *model) {
    if (model->family->position != POSITION_ROTARY) {
        add(traits, "positions", "%s", model->family->position == POSITION_ALIBI ? "ALiBi" : "learned");
        return;
    }
    uint64_t digest = model->family->pairing;
    for (int pair = 0; pair < model->rope.channels / 2; pair++)
        digest = random_mix(digest, float_bits(model_rotary_frequency(model, pair)));
    add(traits, "positions", "RoPE " DIGEST, digest);
}

static void add_attention(Traits *traits, const Model *model) {
    uint64_t digest = 0;
    int widest = 0;
    for (int layer = 0; layer < model->layers; layer++) {
        digest = random_mix(digest, (uint64_t)model->windows[layer]);
        widest = MAX(widest, model->windows[layer]);
    }
    if (widest)
        add(traits, "sliding windows", "up to %d, " DIGEST, widest, digest);
    else
        add(traits, "sliding windows", "none");
    add(traits, "attention scale", "%.9g in the first layer, %.9g in the last",
        model_attention_scale(model, 0), model_attention_scale(model, model->layers - 1));
}

Traits traits_of_maths(const Model *model) {
    static const char *const ACTIVATIONS[] = {[ACTIVATION_SILU] = "silu",
                                              [ACTIVATION_GELU_ERF] = "gelu",
                                              [ACTIVATION_GELU_TANH] = "gelu_new",
                                              [ACTIVATION_RELU] = "relu"};
    Traits traits = {0};
    add_sizes(&traits, model);
    add(&traits, "activation", "%s", ACTIVATIONS[model->activation]);
    add(&traits, "norm", "%s, epsilon %.9g", model->family->norm == NORM_RMS ? "RMS" : "layer",
        model->norm_epsilon);
    add(&traits, "residual", "%s", model->parallel_residual ? "parallel" : "sequential");
    add_positions(&traits, model);
    add_attention(&traits, model);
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
