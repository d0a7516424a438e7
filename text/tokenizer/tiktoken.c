#include "text/tokenizer/tiktoken.h"

#include "text/tokenizer/byte_level.h"
#include "text/words.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

/* The file has no word of its split pattern or its special tokens: only its size says whose they are. */
enum { LLAMA3_TOKENS = 128000, LLAMA3_SPECIALS = 256 };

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
    char bytes[RECIPE_MODEL_MAX_TOKEN_BYTES];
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

static bool read_tokens(Recipe *recipe, Span rest, ByteBuffer *spelling, Error *err) {
    for (int id = 0; id < LLAMA3_TOKENS; id++) {
        Token token;
        if (!read_line(&rest, id, &token))
            return error_damaged(err, "it lacks token %d of the %d that Llama 3 has", id, LLAMA3_TOKENS);
        spelling->size = 0;
        if (!byte_level_spell((Span){token.bytes, token.size}, spelling, err) ||
            !recipe_add_token(recipe, buffer_span(spelling), (uint32_t)id + 1, err))
            return false;
    }
    return next_word(&rest).size == 0 ||
           error_input(err, "it has more than Llama 3's %d tokens. Add the model's tokenizer.json",
                       LLAMA3_TOKENS);
}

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

static json_t *describe_stages(void) {
    // clang-format off
    return json_pack("{s{sb} s{ss s[{ss s{ss}} {ss sb sb}]} s{ss}}",
        "model", "ignore_merges", true,
        "pre_tokenizer", "type", "Sequence", "pretokenizers",
            "type", "Split", "pattern", "Regex", LLAMA3_WORDS,
            "type", "ByteLevel", "add_prefix_space", false, "use_regex", false,
        "decoder", "type", "ByteLevel");
    // clang-format on
}

bool tiktoken_read(Recipe *recipe, Span file, Error *err) {
    ByteBuffer spelling = {0};
    bool ok = read_tokens(recipe, file, &spelling, err);
    free(spelling.data);
    recipe->guesses_eos = !json_member(recipe->config, "eos_token");
    return ok && (json_member(recipe->config, "added_tokens_decoder") || add_specials(recipe, err)) &&
           recipe_set_stages(recipe, describe_stages(), err);
}
