/* The choices among functions that a model names and a backend computes. */
#pragma once

#include <stdbool.h>

typedef enum { NORM_RMS, NORM_LAYER } NormKind;

typedef enum {
    ACTIVATION_SILU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_GELU_ERF,
    ACTIVATION_RELU,
    ACTIVATION_OSS, /* gpt-oss's: x × sigmoid(OSS_SLOPE × x). What it gates has 1 added first */
} Activation;

#define OSS_SLOPE 1.702f

/* How a router's logits become scores. */
typedef enum { SCORE_SOFTMAX, SCORE_SIGMOID } Scoring;

enum { MAX_EXPERTS = 1024, MAX_CHOSEN_EXPERTS = 32 };

/* How a row chooses its experts. It takes those with the highest scores, and ties go to the lowest number.
 * The weight of each is its score. */
typedef struct {
    int chosen;
    Scoring scoring;
    float logit_scale; /* multiplies the logits first */
    /* The experts form equal groups. Only the groups whose two best scores have the highest sums are kept. */
    int groups, kept_groups;
    bool normalized;    /* a row's weights are divided by their sum */
    float weight_scale; /* multiplies the weights last */
} Routing;

/* Which of a head's first n channels rotate together: i and i + n/2, or 2i and 2i + 1. */
typedef enum { ROTARY_HALVES, ROTARY_ADJACENT } RotaryPairing;

/* Wherever a multiplier is optional, 0 stands for none. */
static inline float multiplier_or_one(float multiplier) {
    return multiplier != 0 ? multiplier : 1;
}

/* Positions in a page of the KV cache. */
enum { PAGE_TOKENS = 16 };
