/* The choices among functions that a model names and a backend computes. */
#pragma once

typedef enum { NORM_RMS, NORM_LAYER } NormKind;

typedef enum { ACTIVATION_SILU, ACTIVATION_GELU_TANH, ACTIVATION_GELU_ERF, ACTIVATION_RELU } Activation;

/* Which of a head's first n channels rotate together: i and i + n/2, or 2i and 2i + 1. */
typedef enum { ROTARY_HALVES, ROTARY_ADJACENT } RotaryPairing;

/* Positions in a page of the KV cache. */
enum { PAGE_TOKENS = 16 };
