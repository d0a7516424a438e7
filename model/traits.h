/* What decides a model's answers, as a list of named values that a refusal can quote. */
#pragma once

#include "model/model.h"

enum { MOST_TRAITS = 32 };

typedef struct {
    char name[32];
    char value[96]; /* readable where that is short enough, and otherwise a digest */
} Trait;

/* Plain data, so that it can cross ranks. Starts as {0}. */
typedef struct {
    Trait items[MOST_TRAITS];
    int count;
} Traits;

/* All that shapes the forward pass but the weights. The family's name and the longest context are left out:
 * they change no answer. */
Traits traits_of_maths(const Model *model);

void traits_add_end_tokens(Traits *traits, const Model *model);
void traits_add_digest(Traits *traits, const char *name, uint64_t digest);
