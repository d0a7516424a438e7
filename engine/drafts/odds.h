/* How often guesses of one kind have lately been right. */
#pragma once

#include <stdbool.h>

/* Starts as {0}. */
typedef struct {
    float right, tried;
} Odds;

/* Older guesses fade, so that about the last `memory` count. */
static inline void odds_note(Odds *odds, bool was_right, float memory) {
    float kept = 1 - 1 / memory;
    odds->right = odds->right * kept + (float)was_right;
    odds->tried = odds->tried * kept + 1;
}

/* The chance of the next, where `expected` weighs as much as a few guesses. */
static inline float odds_chance(Odds odds, float expected) {
    const float weight = 6;
    return (odds.right + expected * weight) / (odds.tried + weight);
}
