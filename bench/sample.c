/* Times the choice of one token from a vocabulary of 250,000. Prints JSON, in seconds. */
#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "kernels/cpu/cpu.h"

#include <math.h>
#include <stdio.h>

enum { VOCABULARY = 250000, REPEATS = 50 };

/* Logits are normal with a deviation of 3, so that a nucleus of 0.9 has thousands of tokens. */
static bool fill(Backend *backend, Buffer *logits, Error *err) {
    static float values[VOCABULARY];
    for (uint32_t i = 0; i < VOCABULARY; i++)
        values[i] = (float)(3 * sqrt(-2 * log(random_uniform(1, i))) * cos(2 * M_PI * random_uniform(2, i)));
    return backend->buffer_write(backend, logits, 0, (Range){0, VOCABULARY}, values, err);
}

static bool time_sampling(Backend *backend, Buffer *logits, const char *label, Sampling sampling,
                          uint32_t *mask, Error *err) {
    BatchOutput output = {.sampling = sampling, .forced = -1, .history = -1};
    output.mask.count = mask ? mask_words(VOCABULARY) : 0;
    Batch batch = {.count = {.outputs = 1, .results = 1}, .outputs = &output, .masks = mask};
    bool ok = backend->begin_step(backend, &batch, err);
    double start = clock_seconds();
    for (; ok && output.position < REPEATS; output.position++)
        ok = backend->sample(backend, &(SampleOp){.outputs = {0, 1}, .logits = logits}, err);
    printf("%s%.6f", label, (clock_seconds() - start) / REPEATS);
    return ok;
}

int main(void) {
    log_set_program("bench-sample");
    Error err;
    Sampling plain = {.temperature = 1, .top_p = 1}, nucleus = {.temperature = 1, .top_p = 0.9f},
             top = {.temperature = 0.7f, .top_k = 50, .top_p = 0.9f};
    static uint32_t mask[CEIL_DIV(VOCABULARY, 32)]; /* as inside a string, which few tokens cannot continue */
    for (uint32_t i = 0; i < VOCABULARY; i++)
        mask[i / 32] |= (uint32_t)(random_uniform(3, i) > 0.02) << i % 32;
    Pool *pool = pool_create(1, &err);
    Backend *backend = pool ? cpu_backend_create("auto", pool, &err) : NULL;
    Buffer *logits = backend ? backend->buffer_create(backend, BUFFER_FLOAT, 1, VOCABULARY, &err) : NULL;
    bool ok =
        logits && fill(backend, logits, &err) &&
        backend->prepare(backend, &(StepLimits){.batch = {.rows = 1, .results = 1}, .vocabulary = VOCABULARY},
                         &err) &&
        time_sampling(backend, logits, "{\"greedy\": ", SAMPLING_GREEDY, NULL, &err) &&
        time_sampling(backend, logits, ", \"temperature\": ", plain, NULL, &err) &&
        time_sampling(backend, logits, ", \"top_p\": ", nucleus, NULL, &err) &&
        time_sampling(backend, logits, ", \"top_k\": ", top, NULL, &err) &&
        time_sampling(backend, logits, ", \"masked\": ", plain, mask, &err) && puts("}") > 0;
    if (backend)
        backend->destroy(backend);
    pool_destroy(pool);
    return ok ? 0 : log_failure(&err);
}
