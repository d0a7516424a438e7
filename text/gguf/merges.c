#include "text/gguf/merges.h"

#include "text/gguf/styles.h"
#include "text/quote.h"
#include "text/unicode.h"

#include <math.h>
#include <stdlib.h>

#define MERGES_KEY GGUF_TOKENIZER "merges"
#define SCORES_KEY GGUF_TOKENIZER "scores"

static const json_t *find(const json_t *vocabulary, Span spelling) {
    return json_object_getn(vocabulary, spelling.data, spelling.size);
}

static bool too_many_merges(const GgufFile *file, Error *err) {
    return error_input(err,
                       "%s: the merges are past the limit of %d, or %s. Use a model with another tokenizer",
                       file->path.text, GGUF_MAX_ITEMS, size_text(GGUF_MAX_MERGES_BYTES).text);
}

/* `line` is valid UTF-8. */
static bool append_line(json_t *list, Span line, Error *err) {
    return json_array_append_new(list, json_stringn_nocheck(line.data, line.size)) == 0 ||
           error_no_memory(err);
}

static json_t *keep_if(bool ok, json_t *list) {
    if (!ok)
        json_decref(list);
    return ok ? list : NULL;
}

/* Every token is valid UTF-8, and so is a line that passes. */
static bool check_line(const GgufFile *file, const json_t *vocabulary, Span line, size_t index,
                       ByteBuffer *joined, Error *err) {
    const char *space = memchr(line.data, ' ', line.size);
    size_t at = space ? (size_t)(space - line.data) : 0;
    if (at == 0 || at + 1 == line.size)
        return error_bad_vocabulary(err, file, "item %zu of %s must be two tokens with a space between them",
                                    index, MERGES_KEY);
    Span left = span_slice(line, 0, at), right = span_slice(line, at + 1, line.size);
    joined->size = 0;
    if (!buffer_append(joined, left, err) || !buffer_append(joined, right, err))
        return false;
    const Span needed[] = {left, right, buffer_span(joined)};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (!find(vocabulary, needed[i]))
            return error_bad_vocabulary(err, file, "item %zu of %s needs %s, which is no token", index,
                                        MERGES_KEY, span_quote(needed[i]).text);
    return true;
}

json_t *gguf_merges_read(const GgufFile *file, const json_t *vocabulary, Error *err) {
    const GgufKey *key = gguf_key(file, MERGES_KEY);
    GgufStrings lines = {0};
    ByteBuffer joined = {0};
    json_t *list = json_array();
    bool ok = (list || error_no_memory(err)) &&
              (key || error_bad_vocabulary(err, file, "%s is missing", MERGES_KEY)) &&
              (key->bytes <= GGUF_MAX_MERGES_BYTES || too_many_merges(file, err)) &&
              gguf_strings(file, MERGES_KEY, &lines, err);
    for (size_t i = 0; ok && i < lines.count; i++) {
        Span line = {lines.items[i].data, lines.items[i].size};
        ok = check_line(file, vocabulary, line, i, &joined, err) && append_line(list, line, err);
    }
    free(lines.items);
    free(joined.data);
    return keep_if(ok, list);
}

/* One way to make a token of two others. */
typedef struct {
    const char *spelling;
    double score;
    int32_t id;
    uint16_t size, left_size;                   /* in bytes */
    uint16_t left_characters, right_characters; /* of equal scores, the longer goes first */
} ScoredMerge;

typedef struct {
    const GgufFile *file;
    const GgufTokens *tokens;
    const json_t *vocabulary;
    GgufNumbers scores;
    bool has_scores;
    ByteBuffer merges; /* an array of ScoredMerge */
    size_t spelled_bytes;
} Derivation;

/* A file that was made from a tokenizer.json alone gives every token the same score. */
static bool read_scores(Derivation *state, Error *err) {
    if (!gguf_tokens_numbers(state->file, state->tokens, SCORES_KEY, &state->scores, err))
        return false;
    const double *first = NULL;
    for (size_t id = 0; id < state->scores.count; id++) {
        const double *score = &state->scores.items[id];
        if (isnan(*score))
            return error_bad_vocabulary(err, state->file, "%s has NaN for token %zu", SCORES_KEY, id);
        if (state->tokens->types[id] != TOKEN_NORMAL)
            continue;
        first = first ? first : score;
        state->has_scores |= *score != *first;
    }
    return true;
}

static bool is_all_spaces(Span spelling) {
    Span space = span_of(GGUF_SPACE);
    while (span_starts_with(spelling, space))
        spelling = span_slice(spelling, space.size, spelling.size);
    return spelling.size == 0;
}

/* SentencePiece lists single characters last, and the tokenizers package lists them first. */
static bool is_sentencepieces_run(const Derivation *state, int32_t id, Span spelling) {
    return is_all_spaces(spelling) && id < json_integer_value(find(state->vocabulary, span_of(GGUF_SPACE)));
}

/* The converter overwrites the score of a user-defined piece, which is the highest. With no scores at all,
 * the ids give the order, except that Llama and Mistral give their runs of spaces the lowest score. */
static double score_of(const Derivation *state, int32_t id, Span spelling) {
    if (state->tokens->types[id] == TOKEN_USER_DEFINED)
        return INFINITY;
    if (state->has_scores)
        return state->scores.items[id];
    return is_sentencepieces_run(state, id, spelling) ? -(double)INFINITY : -(double)id;
}

/* A piece with a plain space in it never meets a text, in which every space is respelled. */
static bool can_merge(const Derivation *state, const json_t *id, Span spelling) {
    TokenType type = id ? state->tokens->types[json_integer_value(id)] : TOKEN_ABSENT;
    return (type == TOKEN_NORMAL || type == TOKEN_USER_DEFINED) && !memchr(spelling.data, ' ', spelling.size);
}

static bool is_part(const Derivation *state, Span spelling) {
    return can_merge(state, find(state->vocabulary, spelling), spelling);
}

static bool list_splits(Derivation *state, int32_t id, Span whole, Error *err) {
    if (whole.size > GGUF_MAX_SCORED_BYTES)
        return error_input(err,
                           "%s: token %d is past the limit of %d bytes. Use a model with another tokenizer",
                           state->file->path.text, id, GGUF_MAX_SCORED_BYTES);
    ScoredMerge merge = {whole.data, score_of(state, id, whole), id, .size = (uint16_t)whole.size};
    for (size_t at = 0; at < whole.size; at += utf8_at(whole, at).size)
        merge.right_characters++;
    for (size_t at = utf8_at(whole, 0).size; at < whole.size; at += utf8_at(whole, at).size) {
        merge.left_size = (uint16_t)at;
        merge.left_characters++;
        merge.right_characters--;
        if (!is_part(state, span_slice(whole, at, whole.size)) || !is_part(state, span_slice(whole, 0, at)))
            continue;
        state->spelled_bytes += whole.size;
        if (!buffer_append(&state->merges, (Span){(const char *)&merge, sizeof merge}, err))
            return false;
    }
    return (state->merges.size / sizeof merge <= GGUF_MAX_ITEMS &&
            state->spelled_bytes <= GGUF_MAX_MERGES_BYTES) ||
           too_many_merges(state->file, err);
}

static int compare_merges(const void *first, const void *second) {
    const ScoredMerge *a = first, *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    if (a->left_characters != b->left_characters)
        return b->left_characters - a->left_characters;
    if (a->right_characters != b->right_characters)
        return b->right_characters - a->right_characters;
    return a->id - b->id;
}

static bool append_in_order(json_t *list, ScoredMerge *merges, size_t count, Error *err) {
    if (count > 0)
        qsort(merges, count, sizeof *merges, compare_merges);
    for (size_t i = 0; i < count; i++) {
        char line[GGUF_MAX_SCORED_BYTES + 1];
        size_t size = merges[i].size, left = merges[i].left_size;
        memcpy(line, merges[i].spelling, left);
        line[left] = ' ';
        memcpy(line + left + 1, merges[i].spelling + left, size - left);
        if (!append_line(list, (Span){line, size + 1}, err))
            return false;
    }
    return true;
}

json_t *gguf_merges_derive(const GgufFile *file, const GgufTokens *tokens, json_t *vocabulary, Error *err) {
    Derivation state = {.file = file, .tokens = tokens, .vocabulary = vocabulary};
    json_t *list = json_array();
    bool ok = (list || error_no_memory(err)) && read_scores(&state, err);
    for (void *entry = json_object_iter(vocabulary); ok && entry;
         entry = json_object_iter_next(vocabulary, entry)) {
        Span spelling = {json_object_iter_key(entry), json_object_iter_key_len(entry)};
        const json_t *id = json_object_iter_value(entry);
        ok = !can_merge(&state, id, spelling) ||
             list_splits(&state, (int32_t)json_integer_value(id), spelling, err);
    }
    ok = ok && append_in_order(list, (ScoredMerge *)state.merges.data,
                               state.merges.size / sizeof(ScoredMerge), err);
    free(state.scores.items);
    free(state.merges.data);
    return keep_if(ok, list);
}
