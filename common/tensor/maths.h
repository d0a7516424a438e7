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
    ACTIVATION_RELU_SQUARED,
} Activation;

#define OSS_SLOPE 1.702f

/* How a router's logits become scores. */
typedef enum { SCORE_SOFTMAX, SCORE_SIGMOID, SCORE_ROOT_SOFTPLUS } Scoring;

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

/* How a recurrent layer writes to its state: the gated delta rule, or Mamba-2's. */
typedef enum { RULE_DELTA, RULE_MAMBA } RecurrentRule;

/* A residual of several streams, which each branch reads a blend of and writes to all of. */
typedef struct {
    int count;      /* 0 for a plain residual */
    int iterations; /* that make the streams' matrix nearly doubly stochastic */
    float epsilon;
} Streams;

/* The most that the backends take, which is above any real model. */
enum {
    MAX_TAPS = 8,
    MAX_RECURRENT_SIZE = 256, /* a key's channels, or a value's */
    MAX_ENTRY_SIZE = 1024,    /* the channels of what a query attends to */
    MAX_GROUP_POSITIONS = 1024,
    MAX_INDEX_HEADS = 128,
    MAX_INDEX_SIZE = 256,
    MAX_INDEX_CHOSEN = 8192,
    MAX_STREAMS = 8,
    MAX_STREAM_ITERATIONS = 100,
};

/* Wherever a multiplier is optional, 0 stands for none. */
static inline float multiplier_or_one(float multiplier) {
    return multiplier != 0 ? multiplier : 1;
}

/* Positions in a page of the KV cache. */
enum { PAGE_TOKENS = 16 };
