#include "text/grammar/schema/strings.h"

#include "text/grammar/regex.h"

#include <stdio.h>
#include <stdlib.h>

#define SPELLINGS (SPELL_JSON_PLAIN + 1)

typedef struct StringPattern {
    Span text;
    RegexMode mode;
    const json_t *place;
    const char *keyword;
    bool is_compiled[SPELLINGS];
    Term terms[SPELLINGS];
} StringPattern;

int span_order(const void *one, const void *other) {
    const Span *a = one, *b = other;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return memcmp(a->data, b->data, a->size);
}

static StringPattern *keep_pattern(Schemas *schemas, void **known, StringPattern pattern) {
    if (known && !*known)
        *known = schemas_copy(schemas, &pattern);
    return known ? *known : NULL;
}

StringTest string_test_pattern(Schemas *schemas, Span pattern, const json_t *place, const char *keyword) {
    void **known = schemas_memo(schemas, MEMO_PATTERN, pattern.data, pattern.size);
    StringPattern fresh = {.text = pattern, .mode = REGEX_SEARCH, .place = place, .keyword = keyword};
    return (StringTest){.pattern = keep_pattern(schemas, known, fresh)};
}

StringTest string_test_set(Span *items, size_t count) {
    qsort(items, count, sizeof *items, span_order);
    return (StringTest){.set = {items, count}};
}

static bool is_set(const StringTest *test) {
    return !test->pattern && !test->format;
}

/* What a pattern or a format matches, from the side that puts the whole test on `side`. */
static Term matches_of(Schemas *schemas, const StringTest *test, Spelling spelling, StringsSide side) {
    StringPattern *pattern = test->pattern;
    if (test->format) {
        const char *text =
            (side == STRINGS_SURELY) != test->is_negated ? test->format->surely : test->format->maybe;
        StringPattern fresh = {
            .text = span_of(text), .mode = REGEX_WHOLE, .place = schemas->place, .keyword = "format"};
        pattern = keep_pattern(schemas, schemas_memo(schemas, MEMO_FORMAT, fresh.text.data, fresh.text.size),
                               fresh);
    }
    if (!pattern || !schemas_ok(schemas))
        return TERM_NOTHING;
    if (!pattern->is_compiled[spelling]) {
        Error cause = {0};
        if (!regex_compile(schemas->terms, pattern->text, pattern->mode, spelling, &pattern->terms[spelling],
                           &cause)) {
            schemas->is_exhausted = !terms_spend(schemas->terms, 0);
            schemas_refuse(schemas, pattern->place, pattern->keyword, "cannot be enforced: %s",
                           cause.message);
            return TERM_NOTHING;
        }
        pattern->is_compiled[spelling] = true;
    }
    return pattern->terms[spelling];
}

const StringShape *strings_passing(Schemas *schemas, StringTest test) {
    StringShape shape = {.most = TERM_NO_LIMIT, .tests = schemas_copy(schemas, &test), .test_count = 1};
    return schemas_copy(schemas, &shape);
}

const StringSet *strings_listed(const StringShape *shape) {
    const StringSet *least = NULL;
    for (size_t i = 0; shape && i < shape->test_count; i++) {
        const StringTest *test = &shape->tests[i];
        if (is_set(test) && !test->is_negated && (!least || test->set.count < least->count))
            least = &test->set;
    }
    return least;
}

bool strings_have(Schemas *schemas, const StringShape *shape, Span text, StringsSide side) {
    if (!shape)
        return true;
    if (!schemas_spend(schemas, shape->test_count + text.size / 32))
        return false;
    size_t characters = 0;
    for (size_t i = 0; i < text.size; i++)
        characters += (text.data[i] & 0xC0) != 0x80;
    bool has = characters >= shape->least && characters <= shape->most;
    for (size_t i = 0; has && i < shape->test_count; i++) {
        const StringTest *test = &shape->tests[i];
        bool matches = is_set(test)
                           ? bsearch(&text, test->set.items, test->set.count, sizeof text, span_order) != NULL
                           : term_matches(schemas->terms, matches_of(schemas, test, SPELL_RAW, side), text);
        has = matches != test->is_negated;
    }
    return has;
}

static bool lists_one_of(Schemas *schemas, const StringSet *set, const StringShape *one,
                         const StringShape *other) {
    for (size_t i = 0; i < set->count; i++)
        if (strings_have(schemas, other, set->items[i], STRINGS_MAYBE) &&
            strings_have(schemas, one, set->items[i], STRINGS_MAYBE))
            return true;
    return false;
}

const StringShape *strings_meet(Schemas *schemas, const StringShape *one, const StringShape *other) {
    StringShape both = {MAX(one->least, other->least), MIN(one->most, other->most), NULL,
                        one->test_count + other->test_count};
    const StringSet *set = strings_listed(one), *other_set = strings_listed(other);
    if (!set || (other_set && other_set->count < set->count))
        set = other_set;
    if (both.least > both.most || (set && !lists_one_of(schemas, set, one, other)))
        return NULL;
    both.tests = schemas_join(schemas, one->tests, one->test_count, other->tests, other->test_count,
                              sizeof(StringTest));
    return schemas_copy(schemas, &both);
}

void strings_outside(Schemas *schemas, const StringShape *shape, Shapes *out) {
    StringShape shorter = {.most = shape->least - 1},
                longer = {.least = shape->most + 1, .most = TERM_NO_LIMIT};
    if (shape->least > 0)
        shapes_add(schemas, out, (Shape){SHAPE_STRING, .string = schemas_copy(schemas, &shorter)});
    if (shape->most != TERM_NO_LIMIT)
        shapes_add(schemas, out, (Shape){SHAPE_STRING, .string = schemas_copy(schemas, &longer)});
    for (size_t i = 0; i < shape->test_count; i++) {
        StringTest test = shape->tests[i];
        test.is_negated = !test.is_negated;
        shapes_add(schemas, out, (Shape){SHAPE_STRING, .string = strings_passing(schemas, test)});
    }
}

static bool needs_escape(char byte) {
    return (unsigned char)byte < ' ' || byte == '"' || byte == '\\';
}

Term string_literal(Schemas *schemas, Span text, Spelling spelling) {
    static const char ESCAPED[] = "\"\\\b\f\n\r\t", LETTERS[] = "\"\\bfnrt";
    size_t escapes = 0, size = 0;
    for (size_t i = 0; spelling != SPELL_RAW && i < text.size; i++)
        escapes += needs_escape(text.data[i]);
    if (escapes == 0)
        return term_text(schemas->terms, text);
    size_t capacity = text.size + escapes * sizeof "\\u0000";
    char *spelled = schemas_take(schemas, capacity, 1);
    for (size_t i = 0; spelled && i < text.size; i++) {
        const char *named = memchr(ESCAPED, text.data[i], sizeof ESCAPED - 1);
        if (named)
            size += (size_t)snprintf(spelled + size, capacity - size, "\\%c", LETTERS[named - ESCAPED]);
        else if (needs_escape(text.data[i]))
            size += (size_t)snprintf(spelled + size, capacity - size, "\\u%04x", (unsigned)text.data[i]);
        else
            spelled[size++] = text.data[i];
    }
    return spelled ? term_text(schemas->terms, (Span){spelled, size}) : TERM_NOTHING;
}

/* Those of `set` that `shape` has. */
static Term set_term(Schemas *schemas, const StringSet *set, const StringShape *shape, Spelling spelling,
                     StringsSide side) {
    Term *choices = schemas_take(schemas, set->count, sizeof *choices);
    for (size_t i = 0; choices && i < set->count; i++)
        if (strings_have(schemas, shape, set->items[i], side))
            choices[i] = side == STRINGS_SURELY ? string_literal(schemas, set->items[i], spelling)
                                                : spell_text(schemas->terms, set->items[i], spelling);
    return choices ? term_any_of(schemas->terms, choices, set->count) : TERM_NOTHING;
}

Term strings_term(Schemas *schemas, const StringShape *shape, Spelling spelling, StringsSide side) {
    Terms *terms = schemas->terms;
    const StringSet *listed = strings_listed(shape);
    if (listed)
        return set_term(schemas, listed, shape, spelling, side);
    if (!shape)
        return term_repeat(terms, spell_any_character(terms, spelling), 0, TERM_NO_LIMIT);
    Term term = term_repeat(terms, spell_any_character(terms, spelling), shape->least, shape->most);
    bool is_limited = shape->least > 0 || shape->most != TERM_NO_LIMIT;
    for (size_t i = 0; i < shape->test_count; i++)
        if (!shape->tests[i].is_negated) {
            Term matches = matches_of(schemas, &shape->tests[i], spelling, side);
            term = is_limited ? term_both(terms, term, matches) : matches;
            is_limited = true;
        }
    Term *excluded =
        shape->test_count > 0 ? schemas_take(schemas, shape->test_count, sizeof *excluded) : NULL;
    for (size_t i = 0; excluded && i < shape->test_count; i++) {
        const StringTest *test = &shape->tests[i];
        if (test->is_negated)
            excluded[i] = is_set(test) ? set_term(schemas, &test->set, NULL, spelling, STRINGS_MAYBE)
                                       : matches_of(schemas, test, spelling, side);
    }
    return excluded ? term_except(terms, term, term_any_of(terms, excluded, shape->test_count)) : term;
}

Term schema_strings_term(Schemas *schemas, Schema *schema, Spelling spelling, StringsSide side) {
    Shapes shapes = schema_shapes(schemas, schema);
    Term *choices = schemas_take(schemas, shapes.count, sizeof *choices);
    for (size_t i = 0; choices && i < shapes.count; i++)
        if (shapes.items[i].kind == SHAPE_STRING)
            choices[i] = strings_term(schemas, shapes.items[i].string, spelling, side);
    return choices ? term_any_of(schemas->terms, choices, shapes.count) : TERM_NOTHING;
}
