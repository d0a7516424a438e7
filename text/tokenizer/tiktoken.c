#include "text/tokenizer/tiktoken.h"

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/recipe_tokens.h"
#include "text/words.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

/* A list has no word of its split pattern or its special tokens. Only its size says that it is Llama 3's, and
 * only the config's class says that it is Kimi's. */
enum { LLAMA3_TOKENS = 128000, LLAMA3_SPECIALS = 256, KIMI_MAX_TOKENS = 1 << 20 };
#define KIMI_CLASS "TikTokenTokenizer"

/* Empty at the end. */
static Span next_word(Span *rest) {
    size_t begin = 0, end;
    while (begin < rest->size && isspace((uint8_t)rest->data[begin]))
        begin++;
    for (end = begin; end < rest->size && !isspace((uint8_t)rest->data[end]);)
        end++;
    Span word = span_slice(*rest, begin, end);
    *rest = span_slice(*rest, end, rest->size);
    return word;
}

typedef struct {
    char bytes[BPE_MAX_RANKED_BYTES];
    size_t size;
} Token;

static bool decode_base64(Span word, Token *out) {
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    while (word.size > 0 && word.data[word.size - 1] == '=')
        word.size--;
    out->size = 0;
    for (uint32_t i = 0, bits = 0, held = 0; i < word.size; i++) {
        const char *digit = memchr(DIGITS, word.data[i], sizeof DIGITS - 1);
        if (!digit || out->size == sizeof out->bytes)
            return false;
        bits = bits << 6 | (uint32_t)(digit - DIGITS);
        held += 6;
        if (held >= 8) {
            held -= 8;
            out->bytes[out->size++] = (char)(bits >> held);
        }
    }
    return out->size > 0;
}

static bool read_line(Span *rest, int id, Token *out) {
    char number[16];
    snprintf(number, sizeof number, "%d", id);
    return decode_base64(next_word(rest), out) && span_equals(next_word(rest), span_of(number));
}

bool tiktoken_detect(Span file) {
    Token first;
    return read_line(&file, 0, &first);
}

static bool is_at_end(Span rest) {
    return next_word(&rest).size == 0;
}

/* Stops at the first line that is not the next token's, or at `most` tokens, and leaves the rest. */
static bool read_tokens(Recipe *recipe, Span *rest, int most, int *count, Error *err) {
    ByteBuffer spelling = {0};
    Token token;
    bool ok = true;
    *count = 0;
    for (Span next = *rest; ok && *count < most && read_line(&next, *count, &token); *rest = next) {
        spelling.size = 0;
        ok = byte_level_spell((Span){token.bytes, token.size}, &spelling, err) &&
             recipe_add_token(recipe, buffer_span(&spelling), (uint32_t)++ * count, err);
    }
    free(spelling.data);
    return ok;
}

static json_t *describe_stages(const char *words) {
    // clang-format off
    return json_pack("{s{sb} s{ss s[{ss s{ss}} {ss sb sb}]} s{ss}}",
        "model", "ignore_merges", true,
        "pre_tokenizer", "type", "Sequence", "pretokenizers",
            "type", "Split", "pattern", "Regex", words,
            "type", "ByteLevel", "add_prefix_space", false, "use_regex", false,
        "decoder", "type", "ByteLevel");
    // clang-format on
}

/* ---- Llama 3 ---- */

static bool add_specials(Recipe *recipe, Error *err) {
    static const struct {
        const char *name, *role;
    } KNOWN[LLAMA3_SPECIALS] = {
        [0] = {"begin_of_text", "bos_token"},
        [1] = {"end_of_text", "eos_token"},
        [4] = {.name = "finetune_right_pad_id"},
        [5] = {.name = "step_id"},
        [6] = {.name = "start_header_id"},
        [7] = {.name = "end_header_id"},
        [8] = {.name = "eom_id"},
        [9] = {.name = "eot_id"},
        [10] = {.name = "python_tag"},
        [11] = {.name = "image"},
    };
    for (int i = 0, reserved = 0; i < LLAMA3_SPECIALS; i++) {
        char content[64];
        if (KNOWN[i].name)
            snprintf(content, sizeof content, "<|%s|>", KNOWN[i].name);
        else
            snprintf(content, sizeof content, "<|reserved_special_token_%d|>", reserved++);
        if (!recipe_add_special(recipe, span_of(content), KNOWN[i].role, err))
            return false;
    }
    return true;
}

bool tiktoken_read_llama3(Recipe *recipe, Span file, Error *err) {
    int count;
    if (!read_tokens(recipe, &file, LLAMA3_TOKENS, &count, err))
        return false;
    if (count < LLAMA3_TOKENS)
        return error_damaged(err, "it lacks token %d of the %d that Llama 3 has", count, LLAMA3_TOKENS);
    if (!is_at_end(file))
        return error_input(err, "it has more than Llama 3's %d tokens. Add the model's tokenizer.json",
                           LLAMA3_TOKENS);
    recipe->guesses_eos = !json_member(recipe->config, "eos_token");
    return (json_member(recipe->config, "added_tokens_decoder") || add_specials(recipe, err)) &&
           recipe_set_stages(recipe, describe_stages(LLAMA3_WORDS), err);
}

/* ---- Kimi ---- */

/* `named` is the config's token for this id, or NULL. The vocabulary holds it too, which fixes its id. */
static bool add_reserved(Recipe *recipe, const json_t *named, int id, Error *err) {
    char usual[64];
    snprintf(usual, sizeof usual, "<|reserved_token_%d|>", id);
    Span content = named ? recipe_token_content(named) : span_of(usual);
    if (content.size == 0)
        return error_input(err, "the entry \"%d\" has no \"content\"", id);
    json_t *token = json_pack("{ss%}", "content", content.data, content.size);
    return (json_array_append_new(json_member(recipe->pipeline, "added_tokens"), token) == 0 ||
            error_no_memory(err)) &&
           recipe_add_token(recipe, content, 0, err);
}

/* The config names some of the ids that follow the list's `count`. Kimi's name the last, so a list that is
 * cut short at the end of a line shows here. */
static bool add_all_reserved(Recipe *recipe, int count, Error *err) {
    const json_t *names = json_member(recipe->config, "added_tokens_decoder");
    size_t used = 0;
    for (int id = count; id < count + KIMI_RESERVED_IDS; id++) {
        char key[16];
        snprintf(key, sizeof key, "%d", id);
        const json_t *named = json_member(names, key);
        used += named != NULL;
        if (!add_reserved(recipe, named, id, err))
            return error_context(err, "its tokenizer_config.json: added_tokens_decoder");
    }
    if (used > 0 && used == json_object_size(names))
        return true;
    return error_input(err,
                       "it has %d tokens, so the added_tokens_decoder of tokenizer_config.json must name ids "
                       "from %d to %d, and no others. Copy both files from the model again",
                       count, count, count + KIMI_RESERVED_IDS - 1);
}

bool tiktoken_read_kimi(Recipe *recipe, Span file, Error *err) {
    if (!tiktoken_has_kimi_class(recipe->config))
        return error_input(err, "it is read only where tokenizer_config.json has Kimi's tokenizer_class, "
                                "\"" KIMI_CLASS "\". Add that file, or the model's tokenizer.json");
    int count;
    if (!read_tokens(recipe, &file, KIMI_MAX_TOKENS, &count, err))
        return false;
    if (count == KIMI_MAX_TOKENS && !is_at_end(file))
        return error_unsupported(err, "a list of more than %d tokens", KIMI_MAX_TOKENS);
    if (count == 0 || !is_at_end(file))
        return error_damaged(err, "it lacks token %d, as up to %d bytes in base64 and then that number",
                             count, BPE_MAX_RANKED_BYTES);
    return add_all_reserved(recipe, count, err) &&
           recipe_set_stages(recipe, describe_stages(KIMI_WORDS), err);
}

bool tiktoken_has_kimi_class(const json_t *config) {
    return span_equals(field_span(json_member(config, "tokenizer_class")), span_of(KIMI_CLASS));
}
