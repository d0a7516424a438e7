/* Builds grammars' descriptions (text/grammar/grammar.h) from patterns. Every function takes over the
 * descriptions that it is given, and gives NULL if one of them is NULL or memory runs out. */
#pragma once

#include "text/calls/syntax.h"

/* Adds `item` to a JSON list, and gives the list. */
json_t *description_add(json_t *list, json_t *item);

json_t *description_sequence_of(json_t *list);
json_t *description_any_of(json_t *list);
json_t *description_list(json_t *const *items, size_t count);

#define DESCRIPTION_LIST(...) \
    description_list((json_t *const[]){__VA_ARGS__}, COUNT_OF(((json_t *const[]){__VA_ARGS__})))
#define description_sequence(...) description_sequence_of(DESCRIPTION_LIST(__VA_ARGS__))
#define description_choice(...) description_any_of(DESCRIPTION_LIST(__VA_ARGS__))

json_t *description_optional(json_t *item);
json_t *description_repeat(json_t *item);
json_t *description_regex(const char *regex);

/* No text at all. */
json_t *description_nothing(void);

/* The marks that `text`, which may have codes, is made of. */
json_t *description_marks(const Syntax *syntax, Span text);

/* As far as the pattern's $, if it has one. */
json_t *description_pattern(const Syntax *syntax, const char *pattern, GapWidth gaps);

/* Adds a mark for each text that a pattern with no codes matches, with `start` before it. */
json_t *description_add_spellings(json_t *marks, const char *start, const char *pattern);

/* Free text. Either list of marks may be empty. */
json_t *description_until(json_t *until, json_t *without);

/* White space and then text that starts with none of `marks`, which are texts: in `*parted` as far as the
 * first character that shows it, and in `*unsettled` where it ends before that. */
void description_avoid(json_t *marks, json_t **parted, json_t **unsettled);
