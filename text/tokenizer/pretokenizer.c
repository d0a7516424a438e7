#include "text/tokenizer/pretokenizer.h"

#include "text/digest.h"
#include "text/tokenizer/byte_level.h"

#include <stdlib.h>

#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define PUNCTUATION_MARK "[!-/:-@\\[-`{-~\\p{P}]"

static bool load_regex(PretokenizerStep *step, const char *regex, Error *err) {
    step->pattern = pattern_from_regex(span_of(regex), err);
    return step->pattern != NULL;
}

static bool load_behavior(PretokenizerStep *step, const json_t *json, Error *err) {
    static const char *const NAMES[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};
    int behavior = SPLIT_ISOLATED;
    bool ok = field_choice(json, "behavior", NAMES, &behavior, err);
    step->behavior = (SplitBehavior)behavior;
    return ok;
}

static bool load_byte_level(PretokenizerStep *step, const json_t *json, Error *err) {
    bool prefix = true, use_regex = true;
    if (!field_flag(json, "add_prefix_space", &prefix, err) ||
        !field_flag(json, "use_regex", &use_regex, err))
        return false;
    step->prefix = prefix ? PREFIX_ALWAYS : PREFIX_NEVER;
    step->byte_level = true;
    return !use_regex || load_regex(step, GPT2_WORDS, err);
}

static bool load_metaspace(PretokenizerStep *step, const json_t *json, Error *err) {
    static const char *const SCHEMES[] = {"never", "first", "always", NULL};
    bool prefix = true, split = true;
    int scheme = PREFIX_ALWAYS;
    Span space;
    if (!field_text(json, "replacement", 1, UTF8_MAX_BYTES, &space, err) ||
        !field_flag(json, "add_prefix_space", &prefix, err) || !field_flag(json, "split", &split, err) ||
        !field_choice(json, "prepend_scheme", SCHEMES, &scheme, err))
        return false;
    if (utf8_at(space, 0).size != space.size || space.data[0] == '\0')
        return error_input(err, "\"replacement\" must be one character");
    memcpy(step->space, space.data, space.size);
    step->prefix = prefix ? (PrefixScheme)scheme : PREFIX_NEVER;
    step->behavior = SPLIT_WITH_NEXT;
    step->pattern = split ? pattern_from_literal(space, err) : NULL;
    return !split || step->pattern;
}

static bool load_split(PretokenizerStep *step, const json_t *json, Error *err) {
    step->pattern = pattern_from_step(json, err);
    return step->pattern && load_behavior(step, json, err) && field_flag(json, "invert", &step->invert, err);
}

static bool load_digits(PretokenizerStep *step, const json_t *json, Error *err) {
    bool individual = false;
    return field_flag(json, "individual_digits", &individual, err) &&
           load_regex(step, individual ? "\\p{N}" : "\\p{N}+", err);
}

/* `seen` has a bit for each type so far. */
static bool load_step(PretokenizerStep *step, const json_t *json, unsigned *seen, Error *err) {
    enum { BYTE_LEVEL, METASPACE, SPLIT, DIGITS, PUNCTUATION };
    static const char *const TYPES[] = {"ByteLevel", "Metaspace", "Split", "Digits", "Punctuation", NULL};
    int type = -1;
    if (!field_choice(json, "type", TYPES, &type, err))
        return false;
    /* These two make the text longer, and repeating them would multiply that. */
    if ((type == BYTE_LEVEL || type == METASPACE) && (*seen >> type & 1))
        return error_unsupported(err, "a second %s step", TYPES[type]);
    *seen |= 1U << type;
    step->space[0] = ' ';
    switch (type) {
    case BYTE_LEVEL: return load_byte_level(step, json, err);
    case METASPACE: return load_metaspace(step, json, err);
    case SPLIT: return load_split(step, json, err);
    case DIGITS: return load_digits(step, json, err);
    default: return load_behavior(step, json, err) && load_regex(step, PUNCTUATION_MARK, err);
    }
}

/* transformers tells the first piece by its offset in the raw text, which we do not track through other
 * steps. */
static bool check_first_is_plain(const Pretokenizer *pretokenizer, const Normalizer *normalizer, Error *err) {
    for (size_t i = 0; i < pretokenizer->count; i++) {
        const PretokenizerStep *step = &pretokenizer->steps[i];
        if (step->prefix == PREFIX_FIRST &&
            (i > 0 || !normalizer_inserts_only(normalizer, span_of(step->space))))
            return error_unsupported(err, "the prepend_scheme \"first\" after %s",
                                     i > 0 ? "another step" : "a normalizer that deletes or inserts text");
    }
    return true;
}

bool pretokenizer_load(Pretokenizer *pretokenizer, const json_t *json, const Normalizer *normalizer,
                       Error *err) {
    StepList list;
    unsigned seen = 0;
    bool ok = field_steps(json, "pretokenizers", &list, err);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = load_step(&pretokenizer->steps[pretokenizer->count++], list.steps[i], &seen, err);
    return (ok && check_first_is_plain(pretokenizer, normalizer, err)) || error_context(err, "pre_tokenizer");
}

void pretokenizer_free(Pretokenizer *pretokenizer) {
    for (size_t i = 0; i < pretokenizer->count; i++)
        pattern_free(pretokenizer->steps[i].pattern);
}

uint64_t pretokenizer_digest(uint64_t digest, const Pretokenizer *pretokenizer) {
    for (size_t i = 0; i < pretokenizer->count; i++) {
        const PretokenizerStep *step = &pretokenizer->steps[i];
        const char rules[] = {(char)step->prefix, (char)step->behavior, (char)step->invert,
                              (char)step->byte_level};
        digest = digest_bytes(digest, (Span){rules, sizeof rules});
        digest = digest_bytes(digest, span_of(step->space));
        digest = pattern_digest(digest, step->pattern);
    }
    return digest_number(digest, pretokenizer->count);
}

/* One step at work on one piece of text. */
typedef struct {
    WordSplitter *splitter;
    size_t level;
    const PretokenizerStep *step;

    Span part; /* stretches that belong together, not yet passed on */
    bool after_match;
} Cut;

static bool run_step(WordSplitter *splitter, size_t level, Span text, bool first, Error *err);

static bool pass_on(const Cut *cut, Error *err) {
    Span part = cut->part;
    if (part.size == 0)
        return true;
    if (cut->step->byte_level) {
        ByteBuffer *spelled = &cut->splitter->spelled[cut->level];
        spelled->size = 0;
        if (!byte_level_spell(part, spelled, err))
            return false;
        part = buffer_span(spelled);
    }
    return run_step(cut->splitter, cut->level + 1, part, false, err);
}

static bool joins(SplitBehavior behavior, bool after_match, bool match) {
    switch (behavior) {
    case SPLIT_WITH_PREVIOUS: return match && !after_match;
    case SPLIT_WITH_NEXT: return after_match && !match;
    case SPLIT_CONTIGUOUS: return match == after_match;
    default: return false;
    }
}

/* Takes the next match or gap. */
static bool take_stretch(Cut *cut, Span stretch, bool match, Error *err) {
    SplitBehavior behavior = cut->step->behavior;
    match = match != cut->step->invert;
    if (!joins(behavior, cut->after_match, match)) {
        if (!pass_on(cut, err))
            return false;
        cut->part = span_slice(stretch, 0, 0);
    }
    if (!match || behavior != SPLIT_REMOVED)
        cut->part.size += stretch.size;
    cut->after_match = match;
    return true;
}

static bool respell_spaces(const PretokenizerStep *step, bool first, ByteBuffer *spaced, Span *text,
                           Error *err) {
    Span plain = span_of(" "), space = span_of(step->space);
    bool prefix = (step->prefix == PREFIX_ALWAYS || (step->prefix == PREFIX_FIRST && first)) &&
                  !span_starts_with(*text, plain) && !span_starts_with(*text, space);
    if (!prefix && span_equals(space, plain))
        return true;
    spaced->size = 0;
    if ((prefix && !buffer_append(spaced, space, err)) ||
        !buffer_append_replacing(spaced, *text, plain, space, err))
        return false;
    *text = buffer_span(spaced);
    return true;
}

static bool run_step(WordSplitter *splitter, size_t level, Span text, bool first, Error *err) {
    if (level == splitter->pretokenizer->count)
        return splitter->take_word(splitter->context, text, err);
    const PretokenizerStep *step = &splitter->pretokenizer->steps[level];
    if (!respell_spaces(step, first, &splitter->spaced[level], &text, err))
        return false;
    Cut cut = {.splitter = splitter,
               .level = level,
               .step = step,

               .part = text};
    if (!step->pattern)
        return pass_on(&cut, err);

    cut.part.size = 0;
    Scan scan = scan_start(step->pattern, splitter->scanner, text);
    for (ScanStep next = {.found = true}; next.found;)
        if (!scan_next(&scan, &next, err) ||
            (next.gap.size > 0 && !take_stretch(&cut, next.gap, false, err)) ||
            (next.found && !take_stretch(&cut, next.match, true, err)))
            return false;
    return pass_on(&cut, err);
}

bool word_splitter_run(WordSplitter *splitter, Span text, bool first, Error *err) {
    return text.size == 0 || run_step(splitter, 0, text, first, err);
}

void word_splitter_free(WordSplitter *splitter) {
    for (size_t i = 0; i < MAX_STEPS; i++) {
        free(splitter->spaced[i].data);
        free(splitter->spelled[i].data);
    }
}
