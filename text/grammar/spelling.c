/* UTF-8 and \uXXXX both write a number as digits, so one function builds the tree of digits for either. */
#include "text/grammar/spelling.h"

#include "text/grammar/algebra.h"
#include "text/grammar/code_set.h"
#include "text/unicode.h"

#include <stdlib.h>

enum { MAX_DIGITS = 6, MAX_INDENT = 64 };

typedef struct {
    int bits;
    int zero;           /* the byte, or the hexadecimal digit, that stands for 0 */
    const char *before; /* text, or NULL */
    bool after_d;       /* a `D` in either case stands between that text and the digit */
} Digit;

typedef struct {
    CodeRange codes; /* those that may be written so */
    int32_t origin;  /* the code that the digits count from */
    bool hexadecimal;
    Digit digits[MAX_DIGITS + 1]; /* they end with one of no bits */
} Notation;

#define FOLLOWING \
    { .bits = 6, .zero = 0x80 }
#define HEX \
    { .bits = 4 }
#define ESCAPED(first, last)                            \
    {                                                   \
        {first, last}, 0, true, {                       \
            {.bits = 4, .before = "\\u"}, HEX, HEX, HEX \
        }                                               \
    }
#define SURROGATE(digit) {2, digit, "\\u", true}, HEX, HEX

static const Notation beyond_ascii[] = {
    {{0x80, 0x7FF}, 0, false, {{.bits = 5, .zero = 0xC0}, FOLLOWING}},
    {{0x800, 0xD7FF}, 0, false, {{.bits = 4, .zero = 0xE0}, FOLLOWING, FOLLOWING}},
    {{0xE000, 0xFFFF}, 0, false, {{.bits = 4, .zero = 0xE0}, FOLLOWING, FOLLOWING}},
    {{0x10000, CODE_POINT_MAX}, 0, false, {{.bits = 3, .zero = 0xF0}, FOLLOWING, FOLLOWING, FOLLOWING}},
};
static const Notation raw_ascii[] = {{{0, 0x7F}, 0, false, {{.bits = 7}}}};
static const Notation json_ascii[] = {
    {{' ', '"' - 1}, 0, false, {{.bits = 7}}},
    {{'"' + 1, '\\' - 1}, 0, false, {{.bits = 7}}},
    {{'\\' + 1, 0x7F}, 0, false, {{.bits = 7}}},
};
static const Notation printable_escapes[] = {ESCAPED(' ', '~')};
static const Notation other_escapes[] = {
    ESCAPED(0, 0x1F),
    ESCAPED(0x7F, 0xD7FF),
    ESCAPED(0xE000, 0xFFFF),
    {{0x10000, CODE_POINT_MAX}, 0x10000, true, {SURROGATE(0x8), SURROGATE(0xC)}},
};

typedef struct {
    Terms *terms;
    const CodeSet *set;
    const Notation *notation;
} Speller;

/* The first codes at or after `from` that are in the set and have this notation. `first` is above `last`
 * where there are none. */
static CodeRange next_codes(const Speller *speller, int32_t from) {
    CodeRange within = speller->notation->codes;
    from = MAX(from, within.first);
    CodeRange found = code_set_seek(speller->set, from);
    return (CodeRange){MAX(found.first, from), MIN(found.last, within.last)};
}

static Term hex_digits(Terms *terms, int first, int last) {
    Term choices[3] = {TERM_NOTHING, TERM_NOTHING, TERM_NOTHING};
    if (first <= 9)
        choices[0] = term_byte_range(terms, (uint8_t)('0' + first), (uint8_t)('0' + MIN(last, 9)));
    for (int i = 0; i < 2 && last > 9; i++) {
        int zero = "aA"[i] - 10;
        choices[1 + i] = term_byte_range(terms, (uint8_t)(zero + MAX(first, 10)), (uint8_t)(zero + last));
    }
    return term_any_of(terms, choices, COUNT_OF(choices));
}

/* The digits from `digit` on, of the codes whose earlier digits are those of `base`. */
static Term spell_digits(const Speller *speller, const Digit *digit, int32_t base) {
    Terms *terms = speller->terms;
    if (digit->bits == 0)
        return TERM_EMPTY;
    int shift = 0;
    for (const Digit *later = digit + 1; later->bits > 0; later++)
        shift += later->bits;
    int32_t end = base + (1 << (digit->bits + shift));
    uint32_t choices = terms->gathered.count;
    for (int32_t from = base; from < end;) {
        CodeRange codes = next_codes(speller, from);
        if (codes.first > codes.last || codes.first >= end)
            break;
        /* Values of this digit after which any digits may follow are taken together. */
        int first = (codes.first - base) >> shift, last = first;
        int32_t start = base + (first << shift);
        if (codes.first == start)
            last = MAX(first, ((MIN(codes.last + 1, end) - base) >> shift) - 1);
        Term head =
            speller->notation->hexadecimal
                ? hex_digits(terms, digit->zero + first, digit->zero + last)
                : term_byte_range(terms, (uint8_t)(digit->zero + first), (uint8_t)(digit->zero + last));
        Term choice = term_concat(terms, head, spell_digits(speller, digit + 1, start));
        LIST_PUSH(terms, terms->gathered, choice);
        from = base + ((last + 1) << shift);
    }
    Term term = algebra_union(terms, choices);
    if (term != TERM_NOTHING && digit->after_d)
        term = term_concat(terms, hex_digits(terms, 0xD, 0xD), term);
    if (term != TERM_NOTHING && digit->before)
        term = term_concat(terms, term_text(terms, span_of(digit->before)), term);
    return term;
}

static void gather_notations(Terms *terms, const CodeSet *set, const Notation *notations, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Speller speller = {terms, set, &notations[i]};
        Term choice = spell_digits(&speller, notations[i].digits, notations[i].origin);
        if (choice != TERM_NOTHING)
            LIST_PUSH(terms, terms->gathered, choice);
    }
}

static Term short_escapes(Terms *terms, const CodeSet *set) {
    static const char characters[] = "\"\\/\b\f\n\r\t", letters[] = "\"\\/bfnrt";
    uint32_t base = terms->gathered.count;
    for (size_t i = 0; letters[i]; i++) {
        if (code_set_seek(set, characters[i]).first > characters[i])
            continue;
        Term letter = term_text(terms, (Span){&letters[i], 1});
        LIST_PUSH(terms, terms->gathered, letter);
    }
    Term any_letter = algebra_union(terms, base);
    return term_concat(terms, term_text(terms, span_of("\\")), any_letter);
}

/* `set` is in order. */
static Term spell_set(Terms *terms, const CodeSet *set, Spelling spelling) {
    uint32_t base = terms->gathered.count;
    gather_notations(terms, set, beyond_ascii, COUNT_OF(beyond_ascii));
    if (spelling == SPELL_RAW) {
        gather_notations(terms, set, raw_ascii, COUNT_OF(raw_ascii));
        return algebra_union(terms, base);
    }
    gather_notations(terms, set, json_ascii, COUNT_OF(json_ascii));
    gather_notations(terms, set, other_escapes, COUNT_OF(other_escapes));
    if (spelling == SPELL_JSON)
        gather_notations(terms, set, printable_escapes, COUNT_OF(printable_escapes));
    Term escapes = short_escapes(terms, set);
    LIST_PUSH(terms, terms->gathered, escapes);
    return algebra_union(terms, base);
}

static Term spell_range(Terms *terms, int32_t first, int32_t last, Spelling spelling) {
    return spell_set(terms, &(CodeSet){.at = &(CodeRange){first, last}, .count = 1}, spelling);
}

Term spell_class(Terms *terms, const CodeRange *ranges, size_t count, Spelling spelling) {
    CodeSet set = {0};
    for (size_t i = 0; i < count; i++)
        code_set_add(terms, &set, ranges[i].first, ranges[i].last);
    code_set_order(&set);
    Term term = spell_set(terms, &set, spelling);
    free(set.at);
    return term;
}

Term spell_any_character(Terms *terms, Spelling spelling) {
    Term *known = &terms->any_character[spelling];
    if (*known == TERM_NOTHING)
        *known = spell_range(terms, 0, CODE_POINT_MAX, spelling);
    return *known;
}

Term spell_character(Terms *terms, int32_t code, Spelling spelling) {
    if (code >= 0x80)
        return spell_range(terms, code, code, spelling);
    Term *known = &terms->ascii[spelling][code];
    if (*known == TERM_NOTHING)
        *known = spell_range(terms, code, code, spelling);
    return *known;
}

Term spell_text(Terms *terms, Span text, Spelling spelling) {
    Term rest = TERM_EMPTY;
    for (size_t end = text.size; end > 0 && rest != TERM_NOTHING;) {
        Utf8Char character = utf8_before(text, end);
        rest = term_concat(terms, spell_character(terms, character.code, spelling), rest);
        end -= character.size;
    }
    return rest;
}

Term spell_json_space(Terms *terms) {
    if (terms->json_space != TERM_NOTHING)
        return terms->json_space;
    Term blank = term_either(terms, term_text(terms, span_of(" ")), term_text(terms, span_of("\t")));
    Term line_end = term_either(terms, term_text(terms, span_of("\n")), term_text(terms, span_of("\r\n")));
    Term new_line =
        term_concat(terms, term_repeat(terms, line_end, 1, 2), term_repeat(terms, blank, 0, MAX_INDENT));
    terms->json_space = term_any_of(terms, (const Term[]){TERM_EMPTY, blank, new_line}, 3);
    return terms->json_space;
}
