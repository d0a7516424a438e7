/* Terms: the sets of answers that a grammar is built from. A term is a regular expression over bytes and
 * special tokens, with intersection, difference, counted repeats and calls of rules. Each means exactly its
 * set: there is no greedy lexer, and alternatives may overlap.
 *
 * Terms are interned, so building one twice gives one id, and using one in many places costs nothing.
 *
 * No constructor reports failure. Once memory or the budget of work runs out they all give TERM_NOTHING, so
 * ask terms_ok before believing that a term is empty. */
#pragma once

#include "text/grammar/terms.h"

Term term_text(Terms *terms, Span text);
Term term_byte_range(Terms *terms, uint8_t first, uint8_t last);
Term term_token(Terms *terms, int32_t id);

/* Any one byte or special token. */
Term term_any_symbol(Terms *terms);

Term term_concat(Terms *terms, Term first, Term second);
Term term_sequence(Terms *terms, const Term *parts, size_t count);
#define TERM_SEQUENCE(terms, ...) \
    term_sequence(terms, (const Term[]){__VA_ARGS__}, COUNT_OF(((const Term[]){__VA_ARGS__})))

/* These copy the alternatives of their operands, so give a long list to term_any_of at once. */
Term term_either(Terms *terms, Term one, Term other);
Term term_any_of(Terms *terms, const Term *choices, size_t count);
Term term_optional(Terms *terms, Term term);

/* The size of the counts costs nothing. `most` may be TERM_NO_LIMIT. */
Term term_repeat(Terms *terms, Term term, uint32_t least, uint32_t most);

/* Intersection and difference, of terms that call no rule. Each searches for a member of the result, and
 * gives TERM_NOTHING exactly if there is none. They nest at most 100 deep. */
Term term_both(Terms *terms, Term one, Term other);
Term term_except(Terms *terms, Term term, Term excluded);

/* Any bytes and special tokens up to and including the first match of `marks`, with no match of `without`
 * among them. Either may be TERM_NOTHING, and with no marks it may end anywhere. */
Term term_until(Terms *terms, Term marks, Term without);

/* A call of a new rule, which term_define gives a body later. Only recursion needs one. A body must not match
 * the empty text, nor reach its own rule before a byte. A rule that is never defined or can never finish
 * matches nothing, and is pruned when the grammar is complete. */
Term term_rule(Terms *terms);
void term_define(Terms *terms, Term rule, Term body);

bool term_has_calls(const Terms *terms, Term term);
bool term_matches_empty(const Terms *terms, Term term);

/* Whether `term` matches the whole of `text`. */
bool term_matches(Terms *terms, Term term, Span text);
