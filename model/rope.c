#include "model/rope.h"

#include <math.h>

/* Rounded where the models' training code rounds: at long contexts an ulp of frequency shows. */
static float plain_frequency(const Rope *rope, double theta, int pair) {
    float exponent = (float)(2 * pair) / (float)rope->channels;
    return 1 / (float)pow(theta, exponent);
}

/* `kept` runs from 0, for a pair that is slowed by the whole factor, to 1. */
static float blend(const Rope *rope, double frequency, double kept) {
    kept = fmin(fmax(kept, 0), 1);
    return (float)(frequency * (kept + (1 - kept) / rope->factor));
}

static double llama3_kept(const Rope *rope, double frequency) {
    double turns = rope->original_context * frequency / (2 * M_PI);
    return (turns - rope->slow_turns) / (rope->fast_turns - rope->slow_turns);
}

/* The pair, as a real number, that makes so many turns in the original context. */
static double pair_with_turns(const Rope *rope, double turns) {
    return rope->channels * log(rope->original_context / (turns * 2 * M_PI)) / (2 * log(rope->theta));
}

/* The blend's end is capped by the channels, not by the pairs. That is how the models were trained. */
static double yarn_kept(const Rope *rope, int pair) {
    double begin = pair_with_turns(rope, rope->fast_turns), end = pair_with_turns(rope, rope->slow_turns);
    if (rope->rounds_blend) {
        begin = floor(begin);
        end = ceil(end);
    }
    begin = fmax(begin, 0);
    end = fmin(end, rope->channels - 1);
    return 1 - (pair - begin) / (end == begin ? 0.001 : end - begin);
}

static double dynamic_theta(const Rope *rope) {
    if (rope->length == 0 || rope->channels <= 2) /* the first pair's frequency is 1 for any theta */
        return rope->theta;
    double stretch = rope->factor * rope->length / rope->original_context - (rope->factor - 1);
    return rope->theta * pow(stretch, rope->channels / (rope->channels - 2.0));
}

float rope_frequency(const Rope *rope, int pair) {
    float frequency = plain_frequency(rope, rope->theta, pair);
    switch (rope->scaling) {
    case ROPE_LINEAR: return (float)(frequency / rope->factor);
    case ROPE_LLAMA3: return blend(rope, frequency, llama3_kept(rope, frequency));
    case ROPE_YARN: return blend(rope, frequency, yarn_kept(rope, pair));
    case ROPE_PROPORTIONAL: return pair < rope->turning_pairs ? (float)(frequency / rope->factor) : 0;
    case ROPE_LONG: return frequency / (rope->length ? rope->long_factors : rope->short_factors)[pair];
    case ROPE_DYNAMIC: return plain_frequency(rope, dynamic_theta(rope), pair);
    case ROPE_PLAIN: break;
    }
    return frequency;
}
