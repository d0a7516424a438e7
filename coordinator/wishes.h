/* A request's constraint, biases, salt and wishes for tools and thoughts. They never change, so the answers
 * to one query share them, and any thread may read them. Only the main thread retains and releases. */
#pragma once

#include "proto/wire.h"
#include "text/calls/calls.h"

typedef struct {
    TurnWishes turn; /* with no conversation */
    bool keeps_tagged_thoughts;
    Wire__Biases biases;
    uint64_t cache_space; /* 0 with no salt */
    bool caps_max_tokens;
    size_t bytes; /* all that it holds */
    int references;
} JobWishes;

/* Checks and copies those of `submit`, which has some, and is within the protocol's limits. */
JobWishes *wishes_create(const Wire__Submit *submit, Error *err);

/* These two accept NULL. */
JobWishes *wishes_retain(JobWishes *wishes);
void wishes_release(JobWishes *wishes);

bool wishes_check_biases(const JobWishes *wishes, int vocabulary, Error *err);

/* What they come to for a model and a conversation, which the result points into. */
TurnWishes wishes_for_turn(const JobWishes *wishes, const Dialect *dialect, Span conversation);

/* The description of all that the model may write: that of the turn, where there is one. Empty where it may
 * write anything. Either may be NULL. */
Span wishes_grammar(const JobWishes *wishes, const Turn *turn);
