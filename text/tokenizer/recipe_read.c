#include "text/tokenizer/recipe_read.h"

#include "common/tokenizer_file.h"
#include "text/quote.h"
#include "text/tokenizer/recipe_model.h"
#include "text/tokenizer/recipe_tokens.h"
#include "text/tokenizer/vocabulary.h"
#include "text/unicode.h"
#include "text/words.h"

#define END_OF_TEXT "<|endoftext|>"

/* What transformers' byte-level classes know and their files leave unsaid. */
typedef struct {
    const char *name;
    const char *model_types[4]; /* that imply the class where no file names one */
    const char *words;          /* the split pattern; NULL for GPT-2's */
    bool nfc;
    bool is_misnamed;      /* those models' files name another class, which transformers passes over */
    const char *bos, *pad; /* defaults, or NULL; eos_token and unk_token default to END_OF_TEXT */
} TokenizerClass;

static const TokenizerClass CLASSES[] = {
    {.name = "GPT2Tokenizer", .model_types = {"gpt2", "codegen"}, .bos = END_OF_TEXT},
    {.name = "CodeGenTokenizer", .bos = END_OF_TEXT},
    {.name = "GPTNeoXTokenizer",
     .model_types = {"gpt_neox"},
     .nfc = true,
     .bos = END_OF_TEXT,
     .pad = "<|padding|>"},
    {.name = "Qwen2Tokenizer",
     .model_types = {"qwen2", "qwen3", "qwen3_moe", "qwen3_next"},
     .words = QWEN2_WORDS,
     .nfc = true},
    {.name = "Qwen3_5Tokenizer",
     .model_types = {"qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"},
     .words = QWEN35_WORDS,
     .nfc = true,
     .is_misnamed = true},
};

/* `*out` is NULL where there is no such file. */
static bool parse_object(const TextFiles *files, const char *name, json_t **out, Error *err) {
    const Bytes *content = text_files_find(files, name);
    *out = content ? field_parse((Span){content->data, content->size}, name, err) : NULL;
    if (!content || json_is_object(*out))
        return true;
    if (*out)
        error_input(err, "%s must hold a JSON object, {...}", name);
    json_decref(*out);
    *out = NULL;
    return false;
}

static const TokenizerClass *class_named(Span name) {
    for (size_t i = 0; i < COUNT_OF(CLASSES); i++) {
        Span plain = span_of(CLASSES[i].name);
        if (span_starts_with(name, plain) &&
            (name.size == plain.size ||
             span_equals(span_slice(name, plain.size, name.size), span_of("Fast"))))
            return &CLASSES[i];
    }
    return NULL;
}

static const TokenizerClass *class_of_model(Span model_type) {
    for (size_t i = 0; i < COUNT_OF(CLASSES); i++)
        for (size_t j = 0; j < COUNT_OF(CLASSES[i].model_types); j++)
            if (CLASSES[i].model_types[j] && span_equals(model_type, span_of(CLASSES[i].model_types[j])))
                return &CLASSES[i];
    return NULL;
}

/* `*out` is NULL for a class outside the table, which only a tokenizer.json can do without. */
static bool find_class(const Recipe *recipe, const TextFiles *files, const TokenizerClass **out, Error *err) {
    const json_t *name = json_member(recipe->config, "tokenizer_class");
    json_t *model = NULL;
    if ((!name || !recipe->pipeline) && !parse_object(files, "config.json", &model, err))
        return false;
    name = name ? name : json_member(model, "tokenizer_class");
    const TokenizerClass *implied = class_of_model(field_span(json_member(model, "model_type")));
    *out = !name || (implied && implied->is_misnamed) ? implied : class_named(field_span(name));
    if (!*out && !name && !recipe->pipeline)
        *out = &CLASSES[0];
    bool ok = *out || recipe->pipeline ||
              error_input(err,
                          "the tokenizer_class %s is not supported with vocab.json and merges.txt. Add the "
                          "model's tokenizer.json",
                          span_quote(field_span(name)).text);
    json_decref(model);
    return ok;
}

static bool split_merges(const Bytes *file, json_t *merges, Error *err) {
    Span rest = {file->data, file->size};
    if (utf8_valid_size(rest) < rest.size)
        return error_input(err, "merges.txt is not UTF-8 at byte %zu. Copy it again", utf8_valid_size(rest));
    while (rest.size > 0) {
        const char *newline = memchr(rest.data, '\n', rest.size);
        Span line = {rest.data, newline ? (size_t)(newline - rest.data) : rest.size};
        rest = span_slice(rest, line.size + (newline != NULL), rest.size);
        while (line.size > 0 && (line.data[line.size - 1] == '\r' || line.data[line.size - 1] == ' '))
            line.size--;
        if (line.size == 0 || span_starts_with(line, span_of("#version")))
            continue;
        if (json_array_size(merges) == VOCABULARY_MAX_IDS)
            return error_unsupported(err, "a merges.txt of more than %d lines", VOCABULARY_MAX_IDS);
        if (json_array_append_new(merges, json_stringn(line.data, line.size)) != 0)
            return error_no_memory(err);
    }
    return true;
}

static json_t *describe_pretokenizer(const TokenizerClass *class) {
    json_t *bytes =
        json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space", false, "use_regex", !class->words);
    if (!class->words)
        return bytes;
    return json_pack("{ss s[{ss s{ss}} o]}", "type", "Sequence", "pretokenizers", "type", "Split", "pattern",
                     "Regex", class->words, bytes);
}

static bool read_frame_flags(Recipe *recipe, Error *err) {
    return (field_flag(recipe->config, "add_bos_token", &recipe->add_bos, err) &&
            field_flag(recipe->config, "add_eos_token", &recipe->add_eos, err)) ||
           error_context(err, "tokenizer_config.json");
}

/* Makes the tokenizer.json that vocab.json and merges.txt amount to. */
static bool describe_pipeline(Recipe *recipe, const TextFiles *files, const TokenizerClass *class,
                              Error *err) {
    const Bytes *merges = text_files_find(files, "merges.txt");
    if (!merges || !text_files_find(files, "vocab.json"))
        return error_input(err, "%s is missing beside %s. Copy it from the model, or add its tokenizer.json",
                           merges ? "vocab.json" : "merges.txt", merges ? "merges.txt" : "vocab.json");
    json_t *vocabulary;
    if (!read_frame_flags(recipe, err) || !parse_object(files, "vocab.json", &vocabulary, err))
        return false;
    recipe->source = "vocab.json and merges.txt";
    recipe->pipeline =
        json_pack("{s{so s[]} so so s{ss}}", "model", "vocab", vocabulary, "merges", "normalizer",
                  class->nfc ? json_pack("{ss}", "type", "NFC") : json_null(), "pre_tokenizer",
                  describe_pretokenizer(class), "decoder", "type", "ByteLevel");
    if (!recipe->pipeline)
        return error_no_memory(err);
    return split_merges(merges, json_member(json_member(recipe->pipeline, "model"), "merges"), err);
}

static bool apply_prefix_space(Recipe *recipe, Error *err) {
    bool prefix = false;
    if (!json_member(recipe->config, "add_prefix_space"))
        return true;
    if (!field_flag(recipe->config, "add_prefix_space", &prefix, err))
        return error_context(err, "tokenizer_config.json");
    json_t *stage = json_member(recipe->pipeline, "pre_tokenizer"),
           *list = json_member(stage, "pretokenizers");
    json_t *last = list ? json_array_get(list, json_array_size(list) - 1) : stage;
    if (!span_equals(field_span(json_member(last, "type")), span_of("ByteLevel")))
        return true;
    return json_object_set_new(last, "add_prefix_space", json_boolean(prefix)) == 0 || error_no_memory(err);
}

/* The tokens that a class gives to the roles that the config leaves out. Any of them may be NULL. */
typedef struct {
    const char *bos, *eos, *unk, *pad, *mask;
} DefaultTokens;

static const DefaultTokens LLAMA_TOKENS = {.bos = "<s>", .eos = "</s>", .unk = "<unk>"};
static const DefaultTokens GEMMA_TOKENS = {
    .bos = "<bos>", .eos = "<eos>", .unk = "<unk>", .pad = "<pad>", .mask = "<mask>"};

static bool names_class(const Recipe *recipe, const char *name) {
    return span_starts_with(field_span(json_member(recipe->config, "tokenizer_class")), span_of(name));
}

/* A default that the vocabulary lacks is left out: the model has no row for it. */
static bool fill_roles(Recipe *recipe, DefaultTokens tokens, Error *err) {
    recipe->guesses_eos |= !json_member(recipe->config, "eos_token");
    const char *const defaults[][2] = {{"bos_token", tokens.bos},
                                       {"eos_token", tokens.eos},
                                       {"unk_token", tokens.unk},
                                       {"pad_token", tokens.pad},
                                       {"mask_token", tokens.mask}};
    const json_t *vocabulary = json_member(json_member(recipe->pipeline, "model"), "vocab");
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        const char *role = defaults[i][0], *token = defaults[i][1];
        if (token && !json_object_get(recipe->config, role) && json_member(vocabulary, token) &&
            json_object_set_new(recipe->config, role, json_string(token)) != 0)
            return error_no_memory(err);
    }
    return true;
}

static bool apply_default_tokens(Recipe *recipe, const TokenizerClass *class, Error *err) {
    if (names_class(recipe, "LlamaTokenizer") || names_class(recipe, "CodeLlamaTokenizer"))
        return fill_roles(recipe, LLAMA_TOKENS, err);
    if (names_class(recipe, "GemmaTokenizer"))
        return fill_roles(recipe, GEMMA_TOKENS, err);
    if (!class)
        return true;
    DefaultTokens tokens = {.bos = class->bos, .eos = END_OF_TEXT, .unk = END_OF_TEXT, .pad = class->pad};
    return fill_roles(recipe, tokens, err);
}

/* A config with an added_tokens_decoder supersedes the two older files, which are then not read. */
static bool read_config(Recipe *recipe, const TextFiles *files, json_t **legacy_ids, Error *err) {
    if (!parse_object(files, "tokenizer_config.json", &recipe->config, err))
        return false;
    if (!recipe->config)
        recipe->config = json_object();
    if (!recipe->config)
        return error_no_memory(err);
    if (json_is_true(json_member(recipe->config, "split_special_tokens")))
        return error_input(
            err, "tokenizer_config.json: \"split_special_tokens\" is not supported. Set it to false");
    if (json_member(recipe->config, "added_tokens_decoder"))
        return true;
    json_t *roles;
    if (!parse_object(files, "special_tokens_map.json", &roles, err))
        return false;
    bool ok = !roles || json_object_update(recipe->config, roles) == 0 || error_no_memory(err);
    json_decref(roles);
    return ok && parse_object(files, "added_tokens.json", legacy_ids, err);
}

/* The file names its own BOS, EOS and unknown token, so only Gemma's class has roles left to fill. */
static bool read_model_file(Recipe *recipe, const TextFiles *files, const char *name, Error *err) {
    const Bytes *file = text_files_find(files, name);
    json_t *legacy_ids = NULL;
    bool ok = read_config(recipe, files, &legacy_ids, err) &&
              recipe_model_read(recipe, name, (Span){file->data, file->size}, err) &&
              (!names_class(recipe, "GemmaTokenizer") || fill_roles(recipe, GEMMA_TOKENS, err)) &&
              read_frame_flags(recipe, err) && recipe_gather_tokens(recipe, legacy_ids, err) &&
              recipe_model_finish(recipe, err);
    json_decref(legacy_ids);
    return ok;
}

bool recipe_read(Recipe *recipe, const TextFiles *files, Error *err) {
    recipe->source = "tokenizer.json";
    if (!parse_object(files, "tokenizer.json", &recipe->pipeline, err))
        return false;
    const char *model =
        text_files_find(files, TOKENIZER_MODEL_FILE) ? TOKENIZER_MODEL_FILE : TIKTOKEN_MODEL_FILE;
    if (!text_files_have_json(files))
        return !text_files_find(files, model) || read_model_file(recipe, files, model, err);
    const TokenizerClass *class;
    json_t *legacy_ids = NULL;
    bool ok = read_config(recipe, files, &legacy_ids, err) && find_class(recipe, files, &class, err) &&
              (recipe->pipeline || describe_pipeline(recipe, files, class, err)) &&
              (!class || apply_prefix_space(recipe, err)) && apply_default_tokens(recipe, class, err) &&
              recipe_gather_tokens(recipe, legacy_ids, err);
    json_decref(legacy_ids);
    return ok;
}

void recipe_free(Recipe *recipe) {
    json_decref(recipe->pipeline);
    json_decref(recipe->added_tokens);
    json_decref(recipe->config);
}
