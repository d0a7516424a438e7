#include "text/tokenizer/vocabulary.h"

#include "text/quote.h"

#include <stdlib.h>
#include <sys/random.h>

Span vocabulary_spelling(const Vocabulary *vocabulary, int32_t id) {
    if (id >= vocabulary->size)
        return span_of("");
    return (Span){vocabulary->text.data + vocabulary->places[id].offset, vocabulary->places[id].size};
}

/* The slot that holds `spelling`, or the free one where it belongs. */
static int32_t *find_slot(const Vocabulary *vocabulary, Span spelling) {
    uint64_t hash = vocabulary->seed;
    for (size_t i = 0; i < spelling.size; i++)
        hash = hash_mix(hash, (uint8_t)spelling.data[i]);
    for (;; hash++) {
        int32_t *slot = &vocabulary->slots[hash & vocabulary->slot_mask];
        if (*slot == NO_TOKEN || span_equals(vocabulary_spelling(vocabulary, *slot), spelling))
            return slot;
    }
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Span spelling) {
    return *find_slot(vocabulary, spelling);
}

static bool measure(Vocabulary *vocabulary, json_t *json, Error *err) {
    if (json_object_size(json) == 0)
        return error_input(err, "the vocabulary must be an object that maps tokens to ids");
    const char *spelling;
    const json_t *value;
    json_object_foreach(json, spelling, value) {
        json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
        if (id < 0 || id >= VOCABULARY_MAX_IDS)
            return error_input(err, "the id of the token %s must be a whole number from 0 to %d",
                               span_quote(span_of(spelling)).text, VOCABULARY_MAX_IDS - 1);
        vocabulary->size = MAX(vocabulary->size, (int32_t)id + 1);
        vocabulary->count++;
    }
    return true;
}

static bool insert(Vocabulary *vocabulary, Span spelling, int32_t id, Error *err) {
    if (vocabulary->places[id].size > 0)
        return error_input(err, "the tokens %s and %s both have the id %d. Give each its own",
                           span_quote(vocabulary_spelling(vocabulary, id)).text, span_quote(spelling).text,
                           id);
    size_t offset = vocabulary->text.size;
    if (!buffer_append_replacing(&vocabulary->text, spelling, span_of(FIELD_KEY_NUL), (Span){"", 1}, err))
        return false;
    vocabulary->places[id] = (TextPlace){(uint32_t)offset, (uint32_t)(vocabulary->text.size - offset)};
    *find_slot(vocabulary, vocabulary_spelling(vocabulary, id)) = id;
    return true;
}

bool vocabulary_load(Vocabulary *vocabulary, json_t *json, Error *err) {
    if (!measure(vocabulary, json, err))
        return false;
    if (getrandom(&vocabulary->seed, sizeof vocabulary->seed, GRND_NONBLOCK) < 0)
        vocabulary->seed = (uintptr_t)vocabulary;
    vocabulary->slot_mask = hash_mask((size_t)vocabulary->count);
    vocabulary->slots = malloc((vocabulary->slot_mask + 1) * sizeof *vocabulary->slots);
    vocabulary->places = calloc((size_t)vocabulary->size + 1, sizeof *vocabulary->places);
    if (!vocabulary->slots || !vocabulary->places)
        return error_no_memory(err);
    for (size_t i = 0; i <= vocabulary->slot_mask; i++)
        vocabulary->slots[i] = NO_TOKEN;

    const char *spelling;
    const json_t *id;
    json_object_foreach(json, spelling, id) {
        if (!insert(vocabulary, span_of(spelling), (int32_t)json_integer_value(id), err))
            return false;
    }
    return true;
}

void vocabulary_free(Vocabulary *vocabulary) {
    free(vocabulary->text.data);
    free(vocabulary->places);
    free(vocabulary->slots);
}
