/* Rotary positions: how fast each pair of a head's channels turns, and the ways to stretch that over a longer
 * context than a model was trained on. */
#pragma once

#include "common/tensor/maths.h"

enum { ROPE_MAX_PAIRS = 512 };

typedef enum {
    ROPE_PLAIN,
    ROPE_LINEAR,       /* slows every pair by `factor` */
    ROPE_LLAMA3,       /* slows the slow pairs, keeps the fast ones, and blends those between */
    ROPE_YARN,         /* the same, with another blend */
    ROPE_PROPORTIONAL, /* as ROPE_LINEAR, but only the first pairs turn at all */
    /* These two follow `length`: */
    ROPE_LONG,    /* each pair has its own factor, and another for long contexts */
    ROPE_DYNAMIC, /* theta grows with the context */
} RopeScaling;

typedef struct {
    int channels; /* of each head that rotate; 0 for none */
    RotaryPairing pairing;
    double theta;
    float magnitude; /* multiplies the rotated channels; 0 stands for 1 */

    RopeScaling scaling;
    double factor;
    int original_context; /* before any scaling */
    /* ROPE_LLAMA3 and ROPE_YARN: a pair is slowed if it makes at most `slow_turns` in the original context,
     * and kept if it makes at least `fast_turns`. */
    double slow_turns, fast_turns;
    bool rounds_blend; /* ROPE_YARN: the blend begins and ends at whole pairs */
    int turning_pairs; /* ROPE_PROPORTIONAL */
    float short_factors[ROPE_MAX_PAIRS], long_factors[ROPE_MAX_PAIRS]; /* ROPE_LONG */

    /* The context that is served, if it is longer than the original one. Other engines follow each request's
     * length instead, but then a key depends on when it was cached, and chunking changes the answer. */
    int length;
} Rope;

/* Radians a position, for a pair of channels below channels / 2. */
float rope_frequency(const Rope *rope, int pair);

static inline bool rope_follows_length(const Rope *rope) {
    return rope->scaling == ROPE_LONG || rope->scaling == ROPE_DYNAMIC;
}
