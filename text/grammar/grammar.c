#include "text/grammar/grammar.h"

#include "text/grammar/compiled.h"
#include "text/grammar/description.h"

#include <stdlib.h>

#define CACHE_BYTES (4 * MIB)
#define TRIAL_UNITS (2 * COMPILE_UNITS)

static bool compile(Grammar *grammar, Span description, Error *err) {
    if (description.size > GRAMMAR_MAX_DESCRIPTION_BYTES)
        return error_input(err, "the grammar takes %zu bytes, and the limit is %zu", description.size,
                           GRAMMAR_MAX_DESCRIPTION_BYTES);
    grammar->terms = terms_create(err);
    if (!grammar->terms || !description_read(grammar->terms, description, &grammar->start, err))
        return false;
    store_seal(grammar->terms, &grammar->start);
    grammar->cache_bytes = CACHE_BYTES;
    grammar->kept_bytes = store_used_bytes(grammar->terms);
    return true;
}

Grammar *grammar_compile(Span description, Error *err) {
    Grammar *grammar = calloc(1, sizeof *grammar);
    if (grammar ? compile(grammar, description, err) : error_no_memory(err))
        return grammar;
    grammar_free(grammar);
    return NULL;
}

bool grammar_try(Span description, size_t *work) {
    if (*work >= TRIAL_UNITS || description.size > GRAMMAR_MAX_DESCRIPTION_BYTES)
        return false;
    Error ignored;
    Terms *terms = terms_create(&ignored);
    if (!terms)
        return false;
    terms->budget = MIN(terms->budget, TRIAL_UNITS - *work);
    bool ok = description_read(terms, description, &(Term){0}, &ignored);
    *work += terms->spent;
    terms_free(terms);
    return ok;
}

void grammar_forget_masks(Grammar *grammar) {
    for (size_t i = 0; i < COUNT_OF(grammar->masks); i++) {
        free(grammar->masks[i].words);
        grammar->masks[i] = (KeptMask){0};
    }
}

void grammar_free(Grammar *grammar) {
    if (!grammar)
        return;
    grammar_forget_masks(grammar);
    walker_free(&grammar->walker);
    terms_free(grammar->terms);
    free(grammar);
}

size_t grammar_bytes(const Grammar *grammar) {
    size_t bytes = sizeof *grammar + store_held_bytes(grammar->terms);
    for (size_t i = 0; i < COUNT_OF(grammar->masks); i++)
        bytes += grammar->masks[i].words ? grammar->mask_words * sizeof(uint32_t) : 0;
    return bytes + grammar->walker.rows.capacity * sizeof(WalkRow);
}
