#include "kernels/cpu/selection.h"

#include "common/tensor/half.h"

#include <math.h>
#include <stdbool.h>

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

/* Orders floats as unsigned numbers. Adding 0 makes the two zeros one. */
static uint32_t rank_of(float score) {
    uint32_t bits = float_bits(score + 0.0f), sign = 1u << 31;
    return bits & sign ? ~bits : bits | sign;
}

/* Finds the rank of the `*wanted`th largest, digit by digit. Leaves in `*wanted` how many with that rank to
 * take. */
static uint32_t find_threshold(const float *scores, int count, int *wanted) {
    uint32_t known = 0, mask = 0;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        int counts[DIGITS] = {0}, digit = DIGITS - 1;
        for (int i = 0; i < count; i++) {
            uint32_t rank = rank_of(scores[i]);
            if ((rank & mask) == known)
                counts[(rank >> shift) % DIGITS]++;
        }
        for (; digit > 0 && counts[digit] < *wanted; digit--)
            *wanted -= counts[digit];
        known |= (uint32_t)digit << shift;
        mask |= (uint32_t)(DIGITS - 1) << shift;
    }
    return known;
}

void select_largest(const float *scores, int count, int wanted, float *out) {
    bool finite = true;
    for (int i = 0; i < count; i++)
        finite &= isfinite(scores[i]) != 0;
    if (!finite) {
        for (int i = 0; i < wanted; i++)
            out[i] = NAN;
        return;
    }
    int ties = wanted;
    uint32_t threshold = find_threshold(scores, count, &ties);
    for (int i = 0; i < count; i++) {
        uint32_t rank = rank_of(scores[i]);
        if (rank > threshold || (rank == threshold && ties-- > 0))
            *out++ = (float)i;
    }
}
