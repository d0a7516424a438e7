#include "engine/step_share.h"

#include <string.h>

/* Counts the share's tokens before a place in the histories or the biases. It moves from the last place that
 * it was asked about, which is seldom far, since outputs and their arrays come in one order. */
typedef struct {
    const int32_t *array;
    int stride; /* from one token to the next */
    Range tokens;
    int place, kept;
} KeptCounter;

static int kept_before(KeptCounter *counter, int place) {
    int between = 0, begin = MIN(place, counter->place), end = MAX(place, counter->place);
    for (int i = begin; i < end; i++)
        between += range_has(counter->tokens, counter->array[(size_t)i * (size_t)counter->stride]);
    counter->kept += place > counter->place ? between : -between;
    counter->place = place;
    return counter->kept;
}

static int share_histories(const Batch *from, Range tokens, const Batch *to) {
    KeptCounter begins = {from->histories, 1, .tokens = tokens}, prompt_ends = begins, ends = begins;
    for (BatchOutput *own = to->outputs; own < to->outputs + from->count.outputs; own++) {
        if (own->history < 0)
            continue;
        int begin = kept_before(&begins, own->history);
        int prompt_end = kept_before(&prompt_ends, own->history + MIN(own->prompt_count, own->position));
        int end = kept_before(&ends, own->history + own->position);
        own->history = begin;
        own->prompt_count = prompt_end - begin;
        own->history_omitted = own->position - (end - begin);
    }
    int count = 0;
    for (int i = 0; i < from->count.history_tokens; i++) {
        to->histories[count] = from->histories[i];
        count += range_has(tokens, from->histories[i]);
    }
    return count;
}

static int share_masks(const Batch *from, int vocabulary, Range tokens, const Batch *to) {
    int words = mask_words(vocabulary), masks = from->count.mask_words / words, first = tokens.begin / 32;
    int kept = tokens.count > 0 ? mask_words(tokens.begin + tokens.count) - first : 0;
    for (BatchOutput *own = to->outputs; own < to->outputs + from->count.outputs; own++)
        if (own->mask.count > 0)
            own->mask = (Range){own->mask.begin / words * kept, kept};
    for (int i = 0; i < masks; i++)
        memcpy(to->masks + i * kept, from->masks + i * words + first, (size_t)kept * sizeof *to->masks);
    return masks * kept;
}

static int share_biases(const Batch *from, Range tokens, const Batch *to) {
    KeptCounter begins = {(const int32_t *)from->biases, sizeof(TokenBias) / sizeof(int32_t),
                          .tokens = tokens},
                ends = begins;
    for (BatchOutput *own = to->outputs; own < to->outputs + from->count.outputs; own++) {
        if (own->biases.count == 0)
            continue;
        int begin = kept_before(&begins, own->biases.begin);
        own->biases = (Range){begin, kept_before(&ends, own->biases.begin + own->biases.count) - begin};
    }
    int count = 0;
    for (int i = 0; i < from->count.biases; i++)
        if (range_has(tokens, from->biases[i].token))
            to->biases[count++] = from->biases[i];
    return count;
}

/* Each array begins where the one before it ends, so the batch is found again after each. */
void step_share(Step *whole, int vocabulary, Range tokens, Step *out) {
    Batch from = step_batch(whole);
    memcpy(out, whole, (size_t)((char *)from.histories - (char *)whole));
    Batch to = step_batch(out);
    out->count.history_tokens = share_histories(&from, tokens, &to);
    to = step_batch(out);
    out->count.mask_words = share_masks(&from, vocabulary, tokens, &to);
    to = step_batch(out);
    out->count.biases = share_biases(&from, tokens, &to);
}
