/* Prints the bits of what random models of every family answer in every dtype, on the kernels that it is
 * named. Weights are quantized as the loader does it. */
#include "checkpoint/encodings/rounding.h"
#include "common/log.h"
#include "common/random.h"
#include "engine/forward.h"
#include "engine/scheduler.h"
#include "kernels/cpu/cpu.h"
#include "tests/shapes.h"

#include <stdio.h>
#include <stdlib.h>

enum { VOCABULARY = 83, PROMPT = 21, NEW_TOKENS = 3 };

static const Limits LIMITS = {.vocabulary = VOCABULARY,
                              .max_context = 32,
                              .max_input_tokens = PROMPT,
                              .max_batch_tokens = 17,
                              .max_requests = 2,
                              .kv_pages = 8,
                              .state_slots = 4};

typedef enum { PLAIN, EXPERTS, RECURRENT, LATENT, VARIANTS } Variant;

static const Storage FINE_FORMS[] = {
    {.dtype = DTYPE_INT2, .fine = {FINE_INT8, true}}, {.dtype = DTYPE_INT3, .fine = {FINE_INT8}},
    {.dtype = DTYPE_INT4, .fine = {FINE_FP16}},       {.dtype = DTYPE_INT4, .fine = {FINE_INT8, true}},
    {.dtype = DTYPE_INT5, .fine = {FINE_FP16, true}}, {.dtype = DTYPE_INT6, .fine = {FINE_INT8}},
    {.dtype = DTYPE_INT8, .fine = {FINE_FP16}},       {.dtype = DTYPE_IQ4, .fine = {FINE_INT8}},
    {.dtype = DTYPE_MXFP4, .fine = {FINE_E8M0}},      {.dtype = DTYPE_NVFP4, .fine = {FINE_E4M3}},
};

/* Nothing is rounded to a form with fine scales, so its codes are drawn. Every type holds these scales
 * exactly. */
static void draw_fine(TensorId tensor, Rect rect, const MatrixShape *shape, WeightBlock *out) {
    int bits = dtype_bits(shape->dtype), bias = fine_code_bias(shape->dtype, shape->fine);
    bool has_coarse_scale = fine_scale_size(shape->fine.type) > 0;
    float size = dtype_has_levels(shape->dtype) ? 0x1p-9f : 0.25f / (float)(1 << bits);
    int8_t *code = out->values;
    FineScale *scale = out->fine;
    for (int row = rect.rows.begin; range_has(rect.rows, row); row++) {
        uint64_t key = random_mix(tensor_key(tensor), (uint64_t)row);
        for (int column = 0; column < rect.columns.count; column++)
            *code++ = (int8_t)((int)(random_mix(key, (uint64_t)column) % (1u << bits)) - bias);
        for (int group = 0; group < matrix_fine_groups(shape); group++, scale++) {
            float fine = (float)(1 << (row + group) % 3);
            *scale = has_coarse_scale ? (FineScale){size, fine, 0.09375f, fine}
                                      : (FineScale){1, size * fine, 1, fine / 8};
            if (!shape->fine.minimums)
                scale->minimum_scale = scale->fine_minimum = 0;
        }
    }
}

static bool read_random(const void *context, TensorId tensor, Rect rect, const MatrixShape *shape,
                        WeightBlock *out, Error *err) {
    (void)context, (void)err;
    if (shape->fine.type) {
        draw_fine(tensor, rect, shape, out);
        return true;
    }
    float *value = out->scratch, size = tensor_is_vector(tensor) ? 2 : 0.3f;
    for (int row = rect.rows.begin; row < rect.rows.begin + rect.rows.count; row++) {
        uint64_t key = random_mix(tensor_key(tensor), (uint64_t)row);
        for (int column = 0; column < rect.columns.count; column++)
            *value++ = size * (float)(random_uniform(key, (uint32_t)column) - 0.45);
    }
    rounding_encode(out->scratch, shape, out);
    return true;
}

static void print_event(void *context, const RequestEvent *event) {
    (void)context;
    if (event->kind == EVENT_TOKEN || event->kind == EVENT_PROMPT_TOKEN)
        printf(" %d:%a", event->token.token, event->token.logprob);
}

static bool generate(const Model *model, Forward *forward, Error *err) {
    Scheduler *scheduler = scheduler_create(model, &LIMITS, 1, (EventSink){NULL, print_event}, "", err);
    Step *step = calloc(1, step_bytes(step_capacity(&LIMITS)));
    TokenLogprob *results = calloc((size_t)step_capacity(&LIMITS).results, sizeof *results);
    bool ok = scheduler && ((step && results) || error_no_memory(err));
    int32_t prompt[PROMPT];
    for (int i = 0; i < PROMPT; i++)
        prompt[i] = i * 37 % VOCABULARY;
    Request scored = {1, prompt, PROMPT, PROMPT, NEW_TOKENS, SAMPLING_GREEDY, .prompt_logprobs = true};
    Request sampled = {
        2,
        prompt + 1,
        2,
        2,
        NEW_TOKENS,
        {.seed = 7, .temperature = 0.8f, .top_p = 0.9f, .typical_p = 0.9f, .repetition_penalty = 1.1f},
        .no_cache = true};
    if (ok) {
        scheduler_submit(scheduler, &scored);
        scheduler_submit(scheduler, &sampled);
    }
    while (ok && scheduler_next(scheduler, step)) {
        Batch batch = step_batch(step);
        ok = forward_step(forward, &batch, results, err);
        scheduler_finish(scheduler, results);
    }
    free(results);
    free(step);
    scheduler_free(scheduler);
    return ok;
}

static Model make_model(const Maths *maths, Variant variant) {
    Model model = model_like(maths, 12);
    model.hidden = 60;
    model.vocabulary = VOCABULARY;
    model.context = LIMITS.max_context;
    model_set_layers(&model, variant >= RECURRENT ? 4 : 2,
                     layer_dense(3, maths->norm == NORM_RMS ? 1 : 3, 20, 150));
    model.layers[0].window = 9;
    if (variant == EXPERTS)
        model_add_experts(&model, 6, 140);
    if (variant == RECURRENT)
        model_make_recurrent(&model);
    if (variant == LATENT)
        model_make_latent(&model);
    return model;
}

static Model make_fine_model(Storage form) {
    Model model = make_model(LLAMA_LIKE, EXPERTS);
    dtype_fixed_levels(form.dtype, form.levels);
    for (Part part = 0; part < PART_COUNT; part++)
        model.storage[part] = form;
    return model;
}

static bool answer(const char *name, Model model, Dtype dtype, const char *isa, Pool *pool, Error *err) {
    Shard shard = shard_of_everything(&model);
    shard.leader = true;
    Placement placement = {&model, &shard, dtype, cpu_backend_create(isa, pool, err)};
    if (!placement.backend)
        return false;
    Stream stream = {.source = {.read = read_random}, .pool = pool, .buffer_bytes = MIB};
    Weights weights;
    Forward *forward = weights_load(&placement, &stream, &weights, err)
                           ? forward_create(&placement, &weights, &LIMITS, collectives_alone(), err)
                           : NULL;
    printf("%s %s", name, dtype_name(dtype));
    bool ok = forward && generate(&model, forward, err);
    putchar('\n');
    forward_free(forward);
    weights_free(&weights);
    placement.backend->destroy(placement.backend);
    return ok;
}

int main(int argc, char **argv) {
    log_set_program("answers");
    Error err;
    Pool *pool = pool_create(2, &err);
    bool ok = pool && (argc == 2 || error_input(&err, "give what --cpu-isa takes"));
    for (size_t family = 0; ok && family < COUNT_OF(ALL_MATHS); family++)
        for (Dtype dtype = DTYPE_FP32; ok && dtype <= DTYPE_FP8; dtype++)
            ok = answer(ALL_MATHS[family].name, make_model(&ALL_MATHS[family], PLAIN), dtype, argv[1], pool,
                        &err);
    static const char *const NAMES[] = {
        [EXPERTS] = "experts", [RECURRENT] = "recurrent", [LATENT] = "latent"};
    for (Variant variant = EXPERTS; variant < VARIANTS; variant++)
        for (Dtype dtype = DTYPE_FP32; ok && dtype <= DTYPE_FP8; dtype++)
            ok = answer(NAMES[variant], make_model(LLAMA_LIKE, variant), dtype, argv[1], pool, &err);
    for (size_t i = 0; ok && i < COUNT_OF(FINE_FORMS); i++)
        ok = answer("fine", make_fine_model(FINE_FORMS[i]), FINE_FORMS[i].dtype, argv[1], pool, &err);
    pool_destroy(pool);
    return ok ? 0 : log_failure(&err);
}
