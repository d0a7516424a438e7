/* Random numbers as a pure function of (seed, choice, position, token), so that any rank or replica that
 * draws for a token gets the same one. The mixer is SplitMix64's. */
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define RANDOM_FUNCTION static inline __device__
#else
#define RANDOM_FUNCTION static inline
#endif

/* The key that gives for each index what `key` gives for that index + `count`. */
RANDOM_FUNCTION uint64_t random_skip(uint64_t key, uint64_t count) {
    return key + count * 0x9e3779b97f4a7c15u;
}

RANDOM_FUNCTION uint64_t random_mix(uint64_t key, uint64_t index) {
    uint64_t x = random_skip(key, index + 1);
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

RANDOM_FUNCTION uint64_t random_key(uint64_t seed, uint32_t choice, uint32_t position) {
    return random_mix(random_mix(seed, choice), position);
}

/* Strictly between 0 and 1. */
RANDOM_FUNCTION double random_uniform(uint64_t key, uint32_t token) {
    return ((double)(int64_t)(random_mix(key, token) >> 12) + 0.5) * 0x1p-52;
}
