#include "text/tokenizer/bpe.h"

#include "text/digest.h"
#include "text/quote.h"
#include "text/unicode.h"

#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

/* The slot that holds the pair, or the free one where it belongs. */
static Merge *find_merge(const Bpe *bpe, int32_t left, int32_t right) {
    for (uint64_t hash = hash_mix(hash_mix(bpe->vocabulary.seed, (uint32_t)left), (uint32_t)right);; hash++) {
        Merge *slot = &bpe->merges[hash & bpe->merge_mask];
        if (slot->rank == 0 || (slot->left == left && slot->right == right))
            return slot;
    }
}

/* A merge is "left right" or ["left", "right"]. */
static bool read_pair(const json_t *json, Span pair[2], Error *err) {
    pair[0] = field_span(json_array_get(json, 0));
    pair[1] = field_span(json_array_get(json, 1));
    Span line = field_span(json);
    const char *space = memchr(line.data, ' ', line.size);
    if (space) {
        pair[0] = span_slice(line, 0, (size_t)(space - line.data));
        pair[1] = span_slice(line, pair[0].size + 1, line.size);
    }
    if (pair[0].size == 0 || pair[1].size == 0 || json_array_size(json) > 2)
        return error_input(err, "it must be a pair of tokens");
    return true;
}

static bool find_token(const Bpe *bpe, Span spelling, int32_t *id, Error *err) {
    *id = vocabulary_find(&bpe->vocabulary, spelling);
    return *id != NO_TOKEN ||
           error_input(err, "the vocabulary lacks %s. Take the merges and the vocabulary from the same model",
                       span_quote(spelling).text);
}

static bool reserve_merges(Bpe *bpe, size_t count, Error *err) {
    bpe->merge_mask = hash_mask(count);
    bpe->merges = calloc(bpe->merge_mask + 1, sizeof *bpe->merges);
    return bpe->merges || error_no_memory(err);
}

static void add_merge(Bpe *bpe, Merge merge) {
    Span left = vocabulary_spelling(&bpe->vocabulary, merge.left);
    Span right = vocabulary_spelling(&bpe->vocabulary, merge.right);
    *find_merge(bpe, merge.left, merge.right) = merge;
    bpe->joinable[(uint8_t)left.data[left.size - 1]][(uint8_t)right.data[0]] = true;
}

static bool load_merge(Bpe *bpe, const json_t *json, uint32_t rank, ByteBuffer *joined, Error *err) {
    Span pair[2];
    Merge merge = {.rank = rank};
    joined->size = 0;
    if (!read_pair(json, pair, err) || !buffer_append(joined, pair[0], err) ||
        !buffer_append(joined, pair[1], err) || !find_token(bpe, pair[0], &merge.left, err) ||
        !find_token(bpe, pair[1], &merge.right, err) ||
        !find_token(bpe, buffer_span(joined), &merge.merged, err))
        return error_context(err, "merge %u", rank);
    add_merge(bpe, merge);
    return true;
}

static bool load_merges(Bpe *bpe, const json_t *list, Error *err) {
    if (!json_is_array(list) || json_array_size(list) > VOCABULARY_MAX_IDS)
        return error_input(err, "\"merges\" must be a list of at most %d pairs", VOCABULARY_MAX_IDS);
    ByteBuffer joined = {0};
    bool ok = reserve_merges(bpe, json_array_size(list), err);
    for (uint32_t i = 0; ok && i < json_array_size(list); i++)
        ok = load_merge(bpe, json_array_get(list, i), i + 1, &joined, err);
    free(joined.data);
    return ok;
}

static uint32_t rank_of(const json_t *ranks, int32_t id) {
    return id == NO_TOKEN ? 0 : (uint32_t)json_integer_value(json_array_get(ranks, (size_t)id));
}

/* Appends a Merge for each way to make `id` of two tokens. */
static bool list_splits(const Vocabulary *vocabulary, const json_t *ranks, int32_t id, ByteBuffer *out,
                        Error *err) {
    Span whole = vocabulary_spelling(vocabulary, id);
    Merge merge = {.merged = id, .rank = rank_of(ranks, id)};
    if (merge.rank != 0 && whole.size > BPE_MAX_RANKED_BYTES)
        return error_unsupported(err, "a token of more than %d bytes", BPE_MAX_RANKED_BYTES);
    for (size_t at = 1; merge.rank != 0 && at < whole.size; at++) {
        merge.left = vocabulary_find(vocabulary, span_slice(whole, 0, at));
        if (rank_of(ranks, merge.left) == 0)
            continue;
        merge.right = vocabulary_find(vocabulary, span_slice(whole, at, whole.size));
        if (rank_of(ranks, merge.right) != 0 &&
            !buffer_append(out, (Span){(const char *)&merge, sizeof merge}, err))
            return false;
    }
    return out->size / sizeof merge <= VOCABULARY_MAX_IDS ||
           error_unsupported(err, "a vocabulary with more than %d merges", VOCABULARY_MAX_IDS);
}

static bool derive_merges(Bpe *bpe, const json_t *ranks, Error *err) {
    ByteBuffer list = {0};
    bool ok = true;
    for (int32_t id = 0; ok && id < bpe->vocabulary.size; id++)
        ok = list_splits(&bpe->vocabulary, ranks, id, &list, err);
    ok = ok && reserve_merges(bpe, list.size / sizeof(Merge), err);
    for (size_t i = 0; ok && i < list.size / sizeof(Merge); i++)
        add_merge(bpe, ((const Merge *)list.data)[i]);
    free(list.data);
    return ok;
}

static bool check_plain_bpe(const json_t *model, Error *err) {
    static const char *const TYPES[] = {"BPE", NULL};
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    int type = 0;
    if (!json_is_object(model))
        return error_input(err, "\"model\" must be an object, {...}");
    if (!field_choice(model, "type", TYPES, &type, err))
        return error_context(err, "model");
    for (size_t i = 0; i < COUNT_OF(AFFIXES); i++) {
        const json_t *affix = json_member(model, AFFIXES[i]);
        if (affix && (!json_is_string(affix) || json_string_length(affix) > 0))
            return error_unsupported(err, "BPE with \"%s\"", AFFIXES[i]);
    }
    const json_t *dropout = json_member(model, "dropout");
    if (dropout && (!json_is_number(dropout) || json_number_value(dropout) != 0))
        return error_input(err, "BPE with \"dropout\" is for training and is not supported. Set it to null");
    return true;
}

static void index_characters(Bpe *bpe, bool byte_fallback) {
    char text[8];
    for (int32_t code = 0; code < BYTE_LEVEL_LIMIT; code++) {
        size_t size = (size_t)utf8proc_encode_char(code, (uint8_t *)text);
        bpe->character_ids[code] = vocabulary_find(&bpe->vocabulary, (Span){text, size});
    }
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
        snprintf(text, sizeof text, "<0x%02X>", byte);
        bpe->byte_ids[byte] = byte_fallback ? vocabulary_find(&bpe->vocabulary, span_of(text)) : NO_TOKEN;
    }
}

bool bpe_load(Bpe *bpe, const json_t *model, Error *err) {
    bool byte_fallback = false;
    if (!check_plain_bpe(model, err) || !field_flag(model, "byte_fallback", &byte_fallback, err) ||
        !field_flag(model, "fuse_unk", &bpe->fuse_unknown, err) ||
        !field_flag(model, "ignore_merges", &bpe->ignore_merges, err) ||
        !vocabulary_load(&bpe->vocabulary, json_member(model, "vocab"), err))
        return false;
    const json_t *unknown = json_member(model, "unk_token");
    if (unknown && !json_is_string(unknown))
        return error_input(err, "\"unk_token\" must be a string or null");
    bpe->has_unknown = unknown != NULL;
    bpe->unknown_id = vocabulary_find(&bpe->vocabulary, field_span(unknown));
    index_characters(bpe, byte_fallback);
    const json_t *ranks = json_member(model, "ranks");
    return ranks ? derive_merges(bpe, ranks, err) : load_merges(bpe, json_member(model, "merges"), err);
}

void bpe_free(Bpe *bpe) {
    vocabulary_free(&bpe->vocabulary);
    free(bpe->merges);
}

uint64_t bpe_digest(uint64_t digest, const Bpe *bpe) {
    for (int32_t id = 0; id < bpe->vocabulary.size; id++)
        digest = digest_bytes(digest, vocabulary_spelling(&bpe->vocabulary, id));
    /* The table's order is random, and a sum does not depend on it. */
    uint64_t merges = 0;
    for (size_t i = 0; bpe->merges && i <= bpe->merge_mask; i++)
        if (bpe->merges[i].rank != 0)
            merges += digest_bytes(0, (Span){(const char *)&bpe->merges[i], sizeof(Merge)});
    digest = digest_number(digest, merges);
    digest = digest_bytes(digest, (Span){(const char *)bpe->byte_ids, sizeof bpe->byte_ids});
    const int32_t rules[] = {bpe->has_unknown, bpe->unknown_id, bpe->has_unknown && bpe->fuse_unknown,
                             bpe->ignore_merges};
    return digest_bytes(digest, (Span){(const char *)rules, sizeof rules});
}

#define NO_SYMBOL (-1)

/* A node in the list of a word's tokens so far. */
typedef struct {
    int32_t id;
    int32_t previous, next;
    uint32_t rank; /* of its merge with the next symbol; 0 if there is none */
} Symbol;

typedef struct {
    const Bpe *bpe;
    Symbol *symbols;
    int32_t count;
    uint64_t *queue; /* a min-heap of rank << 32 | symbol; an entry is stale once the symbol's rank differs */
    size_t queued;
} Word;

static void add_symbol(Word *word, int32_t id) {
    word->symbols[word->count] = (Symbol){.id = id, .previous = word->count - 1, .next = word->count + 1};
    word->count++;
}

static bool add_fallback_bytes(Word *word, Span character) {
    for (size_t i = 0; i < character.size; i++)
        if (word->bpe->byte_ids[(uint8_t)character.data[i]] == NO_TOKEN)
            return false;
    for (size_t i = 0; i < character.size; i++)
        add_symbol(word, word->bpe->byte_ids[(uint8_t)character.data[i]]);
    return true;
}

/* Makes at most one symbol a byte. With no fallback and no unknown token, an unknown character is dropped. */
static bool add_characters(Word *word, Span text, Error *err) {
    const Bpe *bpe = word->bpe;
    bool unknown_waits = false;
    for (size_t at = 0; at < text.size;) {
        Utf8Char next = utf8_at(text, at);
        Span character = {text.data + at, next.size};
        at += next.size;
        int32_t id = (uint32_t)next.code < BYTE_LEVEL_LIMIT ? bpe->character_ids[next.code]
                                                            : vocabulary_find(&bpe->vocabulary, character);
        bool known = id != NO_TOKEN;
        if (!known && (add_fallback_bytes(word, character) || !bpe->has_unknown))
            continue;
        if (!known && bpe->unknown_id == NO_TOKEN)
            return error_input(
                err,
                "the vocabulary has neither U+%04X nor the tokenizer's \"unk_token\". Leave that "
                "character out",
                (unsigned)next.code);
        if (unknown_waits && (known || !bpe->fuse_unknown))
            add_symbol(word, bpe->unknown_id);
        if (known)
            add_symbol(word, id);
        unknown_waits = !known;
    }
    if (unknown_waits)
        add_symbol(word, bpe->unknown_id);
    return true;
}

static void queue_push(Word *word, uint64_t entry) {
    size_t at = word->queued++;
    for (; at > 0 && word->queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        word->queue[at] = word->queue[(at - 1) / 2];
    word->queue[at] = entry;
}

static uint64_t queue_pop(Word *word) {
    uint64_t *queue = word->queue, least = queue[0], last = queue[--word->queued];
    size_t at = 0;
    for (size_t child = 1; child < word->queued; at = child, child = 2 * at + 1) {
        child += child + 1 < word->queued && queue[child + 1] < queue[child];
        if (last <= queue[child])
            break;
        queue[at] = queue[child];
    }
    queue[at] = last;
    return least;
}

static void queue_pair(Word *word, int32_t left) {
    Symbol *symbol = &word->symbols[left];
    bool last = symbol->next == word->count;
    symbol->rank = last ? 0 : find_merge(word->bpe, symbol->id, word->symbols[symbol->next].id)->rank;
    if (symbol->rank != 0)
        queue_push(word, (uint64_t)symbol->rank << 32 | (uint32_t)left);
}

static void merge_pair(Word *word, int32_t left) {
    Symbol *symbol = &word->symbols[left], *right = &word->symbols[symbol->next];
    symbol->id = find_merge(word->bpe, symbol->id, right->id)->merged;
    symbol->next = right->next;
    right->rank = 0;
    if (symbol->next < word->count)
        word->symbols[symbol->next].previous = left;
    if (symbol->previous != NO_SYMBOL)
        queue_pair(word, symbol->previous);
    queue_pair(word, left);
}

static void merge_queued(Word *word) {
    while (word->queued > 0) {
        uint64_t entry = queue_pop(word);
        int32_t left = (int32_t)(entry & UINT32_MAX);
        if (word->symbols[left].rank == entry >> 32)
            merge_pair(word, left);
    }
}

static bool may_ever_join(const Bpe *bpe, int32_t left, int32_t right) {
    Span before = vocabulary_spelling(&bpe->vocabulary, left),
         after = vocabulary_spelling(&bpe->vocabulary, right);
    return before.size > 0 && after.size > 0 &&
           bpe->joinable[(uint8_t)before.data[before.size - 1]][(uint8_t)after.data[0]];
}

/* To a SentencePiece-style tokenizer the whole text is one word. Finishing each stretch that no merge can
 * reach out of gives the same tokens, and keeps the work in the cache. */
static void merge_all(Word *word) {
    for (int32_t i = 0; i < word->count; i++)
        if (i + 1 < word->count && may_ever_join(word->bpe, word->symbols[i].id, word->symbols[i + 1].id))
            queue_pair(word, i);
        else
            merge_queued(word);
}

bool bpe_encode(const Bpe *bpe, Span text, BpeScratch *scratch, ByteBuffer *ids, Error *err) {
    int32_t whole = bpe->ignore_merges ? vocabulary_find(&bpe->vocabulary, text) : NO_TOKEN;
    if (whole != NO_TOKEN)
        return buffer_append_id(ids, whole, err);

    if (!buffer_reserve(&scratch->symbols, text.size * sizeof(Symbol), err))
        return false;
    Word word = {.bpe = bpe, .symbols = (Symbol *)scratch->symbols.data};
    /* Each merge takes one entry and adds at most two. */
    if (!add_characters(&word, text, err) ||
        !buffer_reserve(&scratch->queue, 2 * (size_t)word.count * sizeof *word.queue, err))
        return false;
    word.queue = (uint64_t *)scratch->queue.data;
    merge_all(&word);
    for (int32_t i = 0; i < word.count; i = word.symbols[i].next)
        if (!buffer_append_id(ids, word.symbols[i].id, err))
            return false;
    return true;
}

void bpe_scratch_free(BpeScratch *scratch) {
    free(scratch->symbols.data);
    free(scratch->queue.data);
}
