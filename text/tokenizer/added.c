#include "text/tokenizer/added.h"

#include "text/digest.h"
#include "text/quote.h"

#include <stdlib.h>

typedef struct {
    const Vocabulary *vocabulary;
    const Normalizer *normalizer;
    Scanner *scanner;
    ByteBuffer scratch[2];
    int32_t next_id;
} Loader;

static bool assign_id(Loader *loader, AddedToken *token, Span content, Error *err) {
    token->id = vocabulary_find(loader->vocabulary, content);
    if (token->id != NO_TOKEN)
        return true;
    token->id = loader->next_id++;
    if (vocabulary_spelling(loader->vocabulary, token->id).size > 0)
        return error_input(
            err,
            "the vocabulary's ids have gaps, so the id %d would stand for two tokens. Put this "
            "token in the vocabulary",
            token->id);
    return true;
}

static bool load_token(Loader *loader, AddedToken *token, const json_t *json, Error *err) {
    Span text;
    if (!field_text(json, "content", 1, ADDED_MAX_BYTES, &text, err) ||
        !field_flag(json, "special", &token->special, err) || !assign_id(loader, token, text, err) ||
        !buffer_append(&token->content, text, err))
        return false;
    token->normalized = !token->special;
    if (!field_flag(json, "normalized", &token->normalized, err) ||
        !field_flag(json, "lstrip", &token->lstrip, err) ||
        !field_flag(json, "rstrip", &token->rstrip, err) ||
        !field_flag(json, "single_word", &token->single_word, err))
        return false;
    if (token->normalized && !json_is_true(json_member(json, "spelled")) &&
        !normalizer_apply(loader->normalizer, loader->scanner, text, loader->scratch, &text, err))
        return false;
    if (text.size == 0)
        return error_input(err, "the normalizer leaves nothing of it. Set its \"normalized\" to false");
    return buffer_append(&token->text, text, err);
}

/* Raw tokens first, then by text. Of tokens that normalize to the same text, the first wins. */
static int compare_tokens(const void *first, const void *second) {
    const AddedToken *a = first, *b = second;
    if (a->normalized != b->normalized)
        return a->normalized - b->normalized;
    int order = memcmp(a->text.data, b->text.data, MIN(a->text.size, b->text.size));
    if (order != 0)
        return order;
    if (a->text.size != b->text.size)
        return a->text.size < b->text.size ? -1 : 1;
    return a->special != b->special ? b->special - a->special : a->id - b->id;
}

static void sort_into_sets(AddedTokens *added) {
    qsort(added->tokens, added->count, sizeof *added->tokens, compare_tokens);
    size_t raw = 0;
    for (size_t i = 0; i < added->count; i++) {
        raw += !added->tokens[i].normalized;
        added->size = MAX(added->size, added->tokens[i].id + 1);
    }
    added->raw = (AddedSet){added->tokens, raw};
    added->normalized = (AddedSet){added->tokens + raw, added->count - raw};
}

bool added_load(AddedTokens *added, const json_t *list, const Vocabulary *vocabulary,
                const Normalizer *normalizer, Error *err) {
    size_t count = json_array_size(list);
    if (count > ADDED_MAX_TOKENS)
        return error_unsupported(err, "a list of more than %d added tokens", ADDED_MAX_TOKENS);
    added->tokens = calloc(count + 1, sizeof *added->tokens);
    if (!added->tokens)
        return error_no_memory(err);
    Loader loader = {.vocabulary = vocabulary,
                     .normalizer = normalizer,
                     .scanner = scanner_create(err),
                     .next_id = vocabulary->count};
    bool ok = loader.scanner != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        const json_t *json = json_array_get(list, i);
        ok = load_token(&loader, &added->tokens[added->count++], json, err) ||
             error_context(err, "the added token %s",
                           span_quote(field_span(json_member(json, "content"))).text);
    }
    scanner_free(loader.scanner);
    free(loader.scratch[0].data);
    free(loader.scratch[1].data);
    if (ok)
        sort_into_sets(added);
    return ok;
}

void added_free(AddedTokens *added) {
    for (size_t i = 0; i < added->count; i++) {
        free(added->tokens[i].content.data);
        free(added->tokens[i].text.data);
    }
    free(added->tokens);
}

int32_t added_find(const AddedTokens *added, Span content) {
    for (size_t i = 0; i < added->count; i++)
        if (span_equals(buffer_span(&added->tokens[i].content), content))
            return added->tokens[i].id;
    return NO_TOKEN;
}

uint64_t added_digest(uint64_t digest, const AddedTokens *added) {
    for (const AddedToken *token = added->tokens; token < added->tokens + added->count; token++) {
        const bool flags[] = {token->normalized, token->lstrip, token->rstrip, token->single_word};
        digest = digest_bytes(digest, buffer_span(&token->text));
        digest = digest_number(digest, (uint64_t)token->id);
        digest = digest_bytes(digest, (Span){(const char *)flags, sizeof flags});
    }
    return digest_number(digest, added->count);
}

/* In a set whose tokens share their first `depth` bytes, the number whose next byte is below `byte`, counting
 * those that have none. */
static size_t count_below(AddedSet set, size_t depth, int byte) {
    size_t low = 0, high = set.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const ByteBuffer *text = &set.tokens[middle].text;
        if (text->size == depth || (uint8_t)text->data[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The longest token that `text` starts with, or NULL. */
static const AddedToken *find_longest(AddedSet set, Span text) {
    const AddedToken *longest = NULL;
    for (size_t depth = 0; depth < text.size && set.count > 0; depth++) {
        int byte = (uint8_t)text.data[depth];
        size_t begin = count_below(set, depth, byte), end = count_below(set, depth, byte + 1);
        set = (AddedSet){set.tokens + begin, end - begin};
        if (set.count > 0 && set.tokens[0].text.size == depth + 1)
            longest = &set.tokens[0];
    }
    return longest;
}

static bool touches_word(Span text, size_t begin, size_t end) {
    return (begin > 0 && unicode_is_word(utf8_before(text, begin).code)) ||
           (end < text.size && unicode_is_word(utf8_at(text, end).code));
}

static size_t skip_spaces_back(const AddedScan *scan, size_t at) {
    while (at > scan->taken && unicode_is_space(utf8_before(scan->text, at).code))
        at -= utf8_before(scan->text, at).size;
    return MAX(at, scan->taken);
}

static size_t skip_spaces(AddedScan *scan, size_t at) {
    at = MAX(at, scan->spaces_end);
    while (at < scan->text.size && unicode_is_space(utf8_at(scan->text, at).code))
        at += utf8_at(scan->text, at).size;
    return scan->spaces_end = at;
}

int32_t added_scan_next(AddedScan *scan, Span *before) {
    Span text = scan->text;
    while (scan->at < text.size && scan->set.count > 0) {
        size_t begin = scan->at;
        const AddedToken *token = find_longest(scan->set, span_slice(text, begin, text.size));
        scan->at += token ? token->text.size : 1;
        if (!token || (token->single_word && touches_word(text, begin, scan->at)))
            continue;
        /* As in transformers, a token made of white space is still found inside space that was swallowed. */
        size_t end = token->rstrip ? skip_spaces(scan, scan->at) : scan->at;
        if (token->lstrip)
            begin = skip_spaces_back(scan, begin);
        if (begin >= end)
            continue;
        *before = span_slice(text, scan->taken, MAX(begin, scan->taken));
        scan->taken = end;
        return token->id;
    }
    *before = span_slice(text, scan->taken, text.size);
    return NO_TOKEN;
}
