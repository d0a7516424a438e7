/* Sets of code points, and the Unicode properties that name some. Failure and work are recorded in `terms`.
 */
#pragma once

#include "text/grammar/store.h"
#include "text/unicode.h"

/* Starts as {0}; the owner frees `at`. */
typedef LIST_OF(CodeRange) CodeSet;

void code_set_add(Terms *terms, CodeSet *set, int32_t first, int32_t last);

/* Adds a general category, by its short or long name, or `Any` or `ASCII`. False if `name` is none. */
bool code_set_add_property(Terms *terms, CodeSet *set, Span name);

/* Adds the other cases of its letters. */
void code_set_fold(Terms *terms, CodeSet *set);

void code_set_invert(Terms *terms, CodeSet *set);

/* Sorts the ranges, and joins those that touch. */
void code_set_order(CodeSet *set);

/* In a set that is in order, the first range that ends at or after `code`, or else one above all codes. */
CodeRange code_set_seek(const CodeSet *set, int32_t code);
