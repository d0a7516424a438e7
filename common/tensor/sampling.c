#include "common/tensor/sampling.h"

#include <math.h>

bool sampling_check(const Sampling *sampling, Error *err) {
    /* Each test is written so that NaN fails it. */
    if (!(sampling->temperature >= 0 && isfinite(sampling->temperature)))
        return error_input(err, "temperature is %g; it must be 0 (greedy) or more", sampling->temperature);
    if (sampling->top_k < 0)
        return error_input(err, "top_k is %d; it must be 0 (off) or more", sampling->top_k);
    if (!(sampling->top_p > 0 && sampling->top_p <= 1))
        return error_input(err, "top_p is %g; it must be above 0 and at most 1 (off)", sampling->top_p);
    if (!(sampling->min_p >= 0 && sampling->min_p <= 1))
        return error_input(err, "min_p is %g; it must be from 0 (off) to 1", sampling->min_p);
    if (!(sampling->typical_p > 0 && sampling->typical_p <= 1))
        return error_input(err, "typical_p is %g; it must be above 0 and at most 1 (off)",
                           sampling->typical_p);
    if (!(sampling->repetition_penalty >= 0.01f && sampling->repetition_penalty <= 100))
        return error_input(err, "repetition_penalty is %g; it must be from 0.01 to 100 (1 is off)",
                           sampling->repetition_penalty);
    if (!(fabsf(sampling->frequency_penalty) <= 2))
        return error_input(err, "frequency_penalty is %g; it must be from -2 to 2",
                           sampling->frequency_penalty);
    if (!(fabsf(sampling->presence_penalty) <= 2))
        return error_input(err, "presence_penalty is %g; it must be from -2 to 2",
                           sampling->presence_penalty);
    return true;
}

bool sampling_check_biases(const TokenBias *biases, size_t count, int vocabulary, Error *err) {
    if (count > MAX_TOKEN_BIASES)
        return error_input(err, "logit_bias has %zu tokens; it may have %d at most", count, MAX_TOKEN_BIASES);
    for (size_t i = 0; i < count; i++) {
        TokenBias bias = biases[i];
        if (bias.token < 0 || bias.token >= vocabulary)
            return error_input(err, "logit_bias has the id %d, but the model's vocabulary is 0 to %d",
                               bias.token, vocabulary - 1);
        if (i > 0 && bias.token <= biases[i - 1].token)
            return error_input(err, "logit_bias has the id %d twice, or out of order", bias.token);
        if (!(fabsf(bias.amount) <= 100))
            return error_input(err, "logit_bias is %g for the id %d; it must be from -100 to 100",
                               bias.amount, bias.token);
    }
    return true;
}
