/* The patterns in a tokenizer file. Matching takes time linear in the text, or fails. */
#pragma once

#include "text/tokenizer/fields.h"

typedef struct Pattern Pattern;

/* One thread's working memory for matching. */
typedef struct Scanner Scanner;

/* `regex` is in Oniguruma's syntax. */
Pattern *pattern_from_regex(Span regex, Error *err);

Pattern *pattern_from_literal(Span literal, Error *err);

/* From the member "pattern" of `step`: {"String": ...} or {"Regex": ...}. */
Pattern *pattern_from_step(const json_t *step, Error *err);

/* Accepts NULL. */
void pattern_free(Pattern *pattern);

/* Accepts NULL. */
uint64_t pattern_digest(uint64_t digest, const Pattern *pattern);

bool pattern_may_match_nothing(const Pattern *pattern);

Scanner *scanner_create(Error *err);

/* Accepts NULL. */
void scanner_free(Scanner *scanner);

/* A walk through valid UTF-8. Several may share a scanner, one inside another. */
typedef struct {
    const Pattern *pattern;
    Scanner *scanner;
    Span text;
    size_t at;
    bool after_match; /* a match ends at `at` */
} Scan;

typedef struct {
    Span gap;   /* what lies before the match, or the rest of the text; may be empty */
    Span match; /* may be empty */
    bool found; /* false once the text is used up */
} ScanStep;

Scan scan_start(const Pattern *pattern, Scanner *scanner, Span text);

bool scan_next(Scan *scan, ScanStep *out, Error *err);
