#include "text/gguf/styles.h"

#include "gguf/values.h"
#include "text/quote.h"
#include "text/words.h"

#include <stdlib.h>

#define DIGIT "\\p{N}"
#define BLOOM_WORDS " ?[^(\\s|[.,!?…。，、।۔،])]+"

#define DEEPSEEK_CJK "[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{309f}\\x{30a0}-\\x{30ff}]+"
#define DEEPSEEK_LETTERS "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
#define DEEPSEEK_WORDS DEEPSEEK_LETTERS "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" WORDS_SPACES
#define DEEPSEEK_CODER_CJK "[\\x{800}-\\x{9fa5}\\x{ac00}-\\x{d7ff}]+"

#define CASED(ending) WORDS_CASED("[" WORDS_UPPER "]", "[" WORDS_LOWER "]", ending)
#define O200K_WORDS CASED(WORDS_CONTRACTION "?") "|\\p{N}{1,3}|" WORDS_MARKS "[\\r\\n/]*|" WORDS_SPACES
#define TEKKEN_WORDS(digits) CASED("") "|" digits "|" WORDS_MARKS "[\\r\\n/]*|" WORDS_SPACES
#define THOUSANDS "\\p{N}{1,3}(?=(?:\\p{N}{3})*(?!\\p{N}))|\\p{N}{1,2}"

#define QWEN_VISIBLE "<|fim_", "<|repo_name|>", "<|file_sep|>"
#define DEEPSEEK_VISIBLE "<｜User｜>", "<｜Assistant｜>", "<｜tool", "<｜fim", "<｜search"

/* By the value of `pre`. The first row that fits counts. */
static const GgufStyle SPLITS[] = {
    {"gpt-2", .gpt2_split = true},
    {"olmo", .gpt2_split = true, .nfc = true}, /* also GPT-NeoX and Pythia */
    {"mpt", .gpt2_split = true, .nfc = true},
    {"bloom", .splits = {BLOOM_WORDS}},
    {"smollm", .splits = {DIGIT}, .gpt2_split = true},
    {"starcoder", .splits = {DIGIT}, .gpt2_split = true},
    /* Granite 3 does not split at digits, which the converter's sample of text cannot tell. */
    {"refact", "granite", .gpt2_split = true},
    {"refact", .splits = {DIGIT}, .gpt2_split = true},

    {"llama-bpe", .splits = {LLAMA3_WORDS}, .ignore_merges = true, .adds_bos = true},
    {"llama3", .splits = {LLAMA3_WORDS}, .ignore_merges = true, .adds_bos = true},
    {"llama-v3", .splits = {LLAMA3_WORDS}, .ignore_merges = true, .adds_bos = true},
    {"smaug-bpe", .splits = {LLAMA3_WORDS}},
    {"dbrx", "phi3", .splits = {LLAMA3_WORDS}, .swallow = SWALLOW_AROUND}, /* Phi-4 */
    {"dbrx", .splits = {LLAMA3_WORDS}},                                    /* also Granite 4 */
    {"glm4", .splits = {LLAMA3_WORDS}, .ignore_merges = true},
    {"glm5", .splits = {LLAMA3_WORDS}, .ignore_merges = true},
    {"qwen2", .splits = {QWEN2_WORDS}, .nfc = true, .visible = {QWEN_VISIBLE}},
    {"deepseek-r1-qwen", .splits = {QWEN2_WORDS}, .nfc = true,
     .visible = {QWEN_VISIBLE, "<｜User｜>", "<｜Assistant｜>"}},
    {"qwen35", .splits = {QWEN35_WORDS}, .nfc = true, .visible = {QWEN_VISIBLE}},

    {"gpt-4o", "phi3", .splits = {O200K_WORDS}, .swallow = SWALLOW_AFTER, .visible = {"<|tool", "<|/tool"}},
    {"gpt-4o", .splits = {O200K_WORDS}, .ignore_merges = true}, /* also gpt-oss */
    {"minimax-m2", .splits = {O200K_WORDS}, .nfc = true},
    {"tekken", .splits = {TEKKEN_WORDS(DIGIT)}, .ignore_merges = true, .adds_bos = true},
    {"pixtral", .splits = {TEKKEN_WORDS(DIGIT)}, .ignore_merges = true, .adds_bos = true}, /* also Nemotron */
    {"tekken-num3", .splits = {TEKKEN_WORDS(THOUSANDS)}, .ignore_merges = true, .adds_bos = true},
    {"kimi-k2", .splits = {KIMI_WORDS}, .ignore_merges = true,
     .visible = {"<|tool_call", "<think>", "</think>"}},

    {"deepseek-v3", .splits = {"\\p{N}{1,3}", DEEPSEEK_CJK, DEEPSEEK_WORDS}, .visible = {DEEPSEEK_VISIBLE}},
    /* DeepSeek V4's tokens are V3's and a few more, and the converter takes them for this model's. */
    {"joyai-llm", .splits = {"\\p{N}{1,3}", DEEPSEEK_CJK, DEEPSEEK_WORDS}, .visible = {DEEPSEEK_VISIBLE}},
    {"deepseek-coder", .splits = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CODER_CJK, DIGIT}},

    /* Gemma's vocabulary, from a folder that had no tokenizer.model. */
    {"gemma4", .kind = STYLE_CHARACTERS, .adds_bos = true, .visible = {"<unused"}},
    {"granite-embed-multi-311m", .kind = STYLE_CHARACTERS, .adds_bos = true, .visible = {"<unused"}},
};

/* By the value of `model`. These do not split a text. */
static const GgufStyle MODELS[] = {
    {"llama", "phi3", .kind = STYLE_SCORES, .adds_bos = true, .swallow = SWALLOW_AFTER},
    {"llama", "gemma", .kind = STYLE_SCORES, .adds_bos = true, .visible = {"<unused"}},
    {"llama", .kind = STYLE_SCORES, .adds_bos = true},
    {"gemma4", .kind = STYLE_CHARACTERS, .adds_bos = true, .all_special = true},
};

typedef struct {
    Bytes model, pre, architecture; /* each is {0} where its key is absent */
} StyleNames;

static Span span_of_name(Bytes name) {
    return name.data ? (Span){name.data, name.size} : span_of("");
}

static bool is(Bytes name, const char *text) {
    return span_equals(span_of_name(name), span_of(text));
}

static const GgufStyle *find_row(const GgufStyle *rows, size_t count, Bytes name, Bytes architecture) {
    for (const GgufStyle *row = rows; row < rows + count; row++)
        if (is(name, row->name) &&
            (!row->architecture || span_starts_with(span_of_name(architecture), span_of(row->architecture))))
            return row;
    return NULL;
}

#define CURE "Put the file in a folder with the model's tokenizer.json, and name that folder"

static bool choose(const char *path, const StyleNames *names, const GgufStyle **out, Error *err) {
    if (!names->model.data || is(names->model, "none") || is(names->model, "no_vocab"))
        return true;
    bool names_split = names->pre.size > 0 && !is(names->pre, "default");
    if (is(names->model, "gpt2")) {
        if (!names_split)
            return error_input(err, "%s: " GGUF_TOKENIZER "pre does not say how to split a text. " CURE,
                               path);
        *out = find_row(SPLITS, COUNT_OF(SPLITS), names->pre, names->architecture);
        return *out || error_input(err, "%s: " GGUF_TOKENIZER "pre %s is not supported. " CURE, path,
                                   span_quote(span_of_name(names->pre)).text);
    }
    *out = find_row(MODELS, COUNT_OF(MODELS), names->model, names->architecture);
    if (!*out)
        return error_input(err, "%s: " GGUF_TOKENIZER "model %s is not supported. " CURE, path,
                           span_quote(span_of_name(names->model)).text);
    return !names_split || is(names->pre, (*out)->name) ||
           error_input(err, "%s: " GGUF_TOKENIZER "pre %s is not supported with the model \"%s\". " CURE,
                       path, span_quote(span_of_name(names->pre)).text, (*out)->name);
}

static bool refuse_unbuilt(const GgufFile *file, Error *err) {
    static const char *const FLAGS[] = {GGUF_TOKENIZER "remove_extra_whitespaces",
                                        GGUF_TOKENIZER "normalizer.lowercase",
                                        GGUF_TOKENIZER "normalizer.strip_accents"};
    const GgufKey *rules = gguf_key(file, GGUF_TOKENIZER "precompiled_charsmap");
    const char *unbuilt = rules && rules->count > 0 ? rules->name : NULL;
    for (size_t i = 0; i < COUNT_OF(FLAGS); i++) {
        bool is_set = false;
        if (!gguf_flag(file, FLAGS[i], &is_set, err))
            return false;
        unbuilt = is_set ? FLAGS[i] : unbuilt;
    }
    return !unbuilt || error_input(err, "%s: %s is not supported. Use a model with another tokenizer",
                                   file->path.text, unbuilt);
}

bool gguf_style_find(const GgufFile *file, const GgufStyle **out, Error *err) {
    *out = NULL;
    StyleNames names = {0};
    bool ok = gguf_string(file, GGUF_TOKENIZER "model", &names.model, err) &&
              gguf_string(file, GGUF_TOKENIZER "pre", &names.pre, err) &&
              gguf_string(file, "general.architecture", &names.architecture, err) &&
              choose(file->path.text, &names, out, err) && (!*out || refuse_unbuilt(file, err));
    free(names.model.data);
    free(names.pre.data);
    free(names.architecture.data);
    return ok;
}
