#include "text/tokenizer/normalizer.h"

#include "text/digest.h"

/* NFKC can make a text 11 times as long. Steps that feed each other could make it any length. */
#define MAX_GROWTH 12

static bool load_insert(NormalizerStep *step, const json_t *json, const char *key, Error *err) {
    Span insert;
    if (!field_text(json, key, 0, sizeof step->insert, &insert, err))
        return false;
    memcpy(step->insert, insert.data, insert.size);
    step->insert_size = insert.size;
    return true;
}

static bool load_step(NormalizerStep *step, const json_t *json, Error *err) {
    enum { NFC, NFD, NFKC, NFKD, PREPEND, REPLACE };
    static const char *const TYPES[] = {"NFC", "NFD", "NFKC", "NFKD", "Prepend", "Replace", NULL};
    int type = -1;
    if (!field_choice(json, "type", TYPES, &type, err))
        return false;
    switch (type) {
    case PREPEND: step->kind = NORMALIZE_PREPEND; return load_insert(step, json, "prepend", err);
    case REPLACE:
        step->kind = NORMALIZE_REPLACE;
        step->pattern = pattern_from_step(json, err);
        if (step->pattern && pattern_may_match_nothing(step->pattern))
            return error_unsupported(err, "%s", "a Replace pattern that can match an empty text");
        return step->pattern && load_insert(step, json, "content", err);
    default:
        step->kind = NORMALIZE_FORM;
        step->form.compose = type == NFC || type == NFKC;
        step->form.compatibility = type == NFKC || type == NFKD;
        return true;
    }
}

bool normalizer_load(Normalizer *normalizer, const json_t *json, Error *err) {
    StepList list;
    bool ok = field_steps(json, "normalizers", &list, err);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = load_step(&normalizer->steps[normalizer->count++], list.steps[i], err);
    return ok || error_context(err, "normalizer");
}

void normalizer_free(Normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++)
        pattern_free(normalizer->steps[i].pattern);
}

uint64_t normalizer_digest(uint64_t digest, const Normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++) {
        const NormalizerStep *step = &normalizer->steps[i];
        const char rules[] = {(char)step->kind, (char)step->form.compose, (char)step->form.compatibility};
        digest = digest_bytes(digest, (Span){rules, sizeof rules});
        digest = digest_bytes(digest, (Span){step->insert, step->insert_size});
        digest = pattern_digest(digest, step->pattern);
    }
    return digest_number(digest, normalizer->count);
}

bool normalizer_inserts_only(const Normalizer *normalizer, Span space) {
    for (const NormalizerStep *step = normalizer->steps; step < normalizer->steps + normalizer->count;
         step++) {
        Span insert = {step->insert, step->insert_size};
        if (step->kind != NORMALIZE_FORM && !span_equals(insert, space) && !span_equals(insert, span_of(" ")))
            return false;
    }
    return true;
}

static bool check_growth(const ByteBuffer *out, size_t limit, Error *err) {
    return out->size <= limit ||
           error_input(err,
                       "the tokenizer's normalizer makes the text over %d times as long. Send the text as "
                       "token ids, or correct the normalizer",
                       MAX_GROWTH);
}

static bool replace_matches(Scan scan, Span with, size_t limit, ByteBuffer *out, Error *err) {
    for (ScanStep step = {.found = true}; step.found;)
        if (!scan_next(&scan, &step, err) || !buffer_append(out, step.gap, err) ||
            (step.found && !buffer_append(out, with, err)) || !check_growth(out, limit, err))
            return false;
    return true;
}

static bool apply_step(const NormalizerStep *step, Scanner *scanner, Span text, size_t limit, ByteBuffer *out,
                       Error *err) {
    Span insert = {step->insert, step->insert_size};
    if (step->kind == NORMALIZE_REPLACE)
        return replace_matches(scan_start(step->pattern, scanner, text), insert, limit, out, err);
    bool ok = step->kind == NORMALIZE_FORM ? unicode_normalize(text, step->form, out, err)
                                           : buffer_append(out, insert, err) && buffer_append(out, text, err);
    return ok && check_growth(out, limit, err);
}

bool normalizer_apply(const Normalizer *normalizer, Scanner *scanner, Span text, ByteBuffer scratch[2],
                      Span *out, Error *err) {
    size_t limit = MAX_GROWTH * text.size + NORMALIZER_MAX_INSERT_BYTES;
    for (size_t i = 0; i < normalizer->count && text.size > 0; i++) {
        ByteBuffer *next = &scratch[i % 2];
        next->size = 0;
        if (!apply_step(&normalizer->steps[i], scanner, text, limit, next, err))
            return false;
        text = buffer_span(next);
    }
    *out = text;
    return true;
}
