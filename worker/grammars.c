#include "worker/grammars.h"

#include "engine/slots.h"
#include "text/grammar/matcher.h"

#include <stdlib.h>
#include <sys/queue.h>

/* Of the grammars that no request uses. */
#define MOST_IDLE_BYTES (32 * MIB)
enum { MOST_IDLE = 64 };

/* With this much in use, no other grammar is compiled. The memory plan does not count them. */
#define MOST_BYTES_IN_USE (1024 * MIB)

_Static_assert((int)MAX_GUESSES <= (int)MATCHER_MAX_REWIND, "a wrong guess takes back all that follow it");

typedef struct Compiled {
    TAILQ_ENTRY(Compiled) link;
    Grammar *grammar;
    int users;
    size_t size;
    char description[];
} Compiled;

struct Grammars {
    TokenTrie *trie;
    TAILQ_HEAD(, Compiled) compiled; /* the latest to be used comes first */
};

typedef struct {
    Constraint constraint;
    Grammars *owner;
    Compiled *compiled;
    Matcher *matcher;
} GrammarConstraint;

static TokenTrie *make_trie(const Tokenizer *tokenizer, const Model *model, Error *err) {
    TrieToken *tokens = calloc((size_t)model->vocabulary, sizeof *tokens);
    if (!tokens) {
        error_no_memory(err);
        return NULL;
    }
    for (int32_t id = 0; id < model->vocabulary; id++) {
        Bytes bytes = tokenizer_token_bytes(tokenizer, id);
        tokens[id] = (TrieToken){.bytes = {bytes.size ? bytes.data : "", bytes.size},
                                 .is_special = tokenizer_is_special(tokenizer, id),
                                 .ends = model_is_eos(model, id)};
    }
    TokenTrie *trie = token_trie_create(tokens, model->vocabulary, err);
    free(tokens);
    return trie;
}

Grammars *grammars_create(const Tokenizer *tokenizer, const Model *model, Error *err) {
    Grammars *grammars = calloc(1, sizeof *grammars);
    if (!grammars) {
        error_no_memory(err);
        return NULL;
    }
    TAILQ_INIT(&grammars->compiled);
    grammars->trie = make_trie(tokenizer, model, err);
    if (grammars->trie)
        return grammars;
    free(grammars);
    return NULL;
}

static size_t bytes_of(const Compiled *compiled) {
    return compiled->size + grammar_bytes(compiled->grammar);
}

/* Frees the idle grammars but for the latest `most`, as far as those fit their bytes. */
static void trim(Grammars *grammars, int most) {
    size_t bytes = 0;
    for (Compiled *compiled = TAILQ_FIRST(&grammars->compiled), *next; compiled; compiled = next) {
        next = TAILQ_NEXT(compiled, link);
        if (compiled->users > 0)
            continue;
        bytes += bytes_of(compiled);
        if (most-- > 0 && bytes <= MOST_IDLE_BYTES)
            continue;
        TAILQ_REMOVE(&grammars->compiled, compiled, link);
        grammar_free(compiled->grammar);
        free(compiled);
    }
}

void grammars_free(Grammars *grammars) {
    if (!grammars)
        return;
    trim(grammars, 0);
    token_trie_free(grammars->trie);
    free(grammars);
}

static Compiled *compile(Span description, Error *err) {
    Compiled *compiled = malloc(sizeof *compiled + description.size);
    if (!compiled) {
        error_no_memory(err);
        return NULL;
    }
    *compiled = (Compiled){.grammar = grammar_compile(description, err), .size = description.size};
    memcpy(compiled->description, description.data, description.size);
    if (compiled->grammar)
        return compiled;
    free(compiled);
    return NULL;
}

static bool check_room(const Grammars *grammars, Error *err) {
    size_t bytes = 0;
    const Compiled *compiled;
    TAILQ_FOREACH(compiled, &grammars->compiled, link) {
        bytes += compiled->users > 0 ? bytes_of(compiled) : 0;
    }
    return bytes < MOST_BYTES_IN_USE ||
           error_runtime(err,
                         "other requests' grammars fill the limit of %zu MiB; try again when some have ended",
                         MOST_BYTES_IN_USE / MIB);
}

static Compiled *use(Grammars *grammars, Span description, Error *err) {
    Compiled *compiled = TAILQ_FIRST(&grammars->compiled);
    while (compiled && !span_equals((Span){compiled->description, compiled->size}, description))
        compiled = TAILQ_NEXT(compiled, link);
    if (compiled)
        TAILQ_REMOVE(&grammars->compiled, compiled, link);
    else if (!check_room(grammars, err) || !(compiled = compile(description, err)))
        return NULL;
    TAILQ_INSERT_HEAD(&grammars->compiled, compiled, link);
    compiled->users++;
    return compiled;
}

/* ---- A matcher, as the engine sees it ---- */

static Matcher *matcher_of(Constraint *constraint) {
    return ((GrammarConstraint *)constraint)->matcher;
}

static bool make_mask(Constraint *constraint, uint32_t *mask, Error *err) {
    return matcher_mask(matcher_of(constraint), mask, err);
}

static bool advance(Constraint *constraint, int32_t token, bool *allowed, Error *err) {
    return matcher_advance(matcher_of(constraint), token, allowed, err);
}

static void take_back(Constraint *constraint, int tokens) {
    matcher_rewind(matcher_of(constraint), tokens);
}

static int guess_forced(Constraint *constraint, int32_t *tokens, int most) {
    return matcher_forced(matcher_of(constraint), tokens, most);
}

static void destroy(Constraint *constraint) {
    GrammarConstraint *own = (GrammarConstraint *)constraint;
    matcher_free(own->matcher);
    if (own->compiled && --own->compiled->users == 0)
        trim(own->owner, MOST_IDLE);
    free(own);
}

Constraint *grammars_constrain(Grammars *grammars, Span description, Error *err) {
    GrammarConstraint *own = malloc(sizeof *own);
    if (!own) {
        error_no_memory(err);
        return NULL;
    }
    *own = (GrammarConstraint){.constraint = {make_mask, advance, take_back, guess_forced, destroy},
                               .owner = grammars,
                               .compiled = use(grammars, description, err)};
    own->matcher = own->compiled ? matcher_create(own->compiled->grammar, grammars->trie, err) : NULL;
    if (own->matcher)
        return &own->constraint;
    destroy(&own->constraint);
    return NULL;
}
