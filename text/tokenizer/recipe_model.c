#include "text/tokenizer/recipe_model.h"

#include "common/tokenizer_file.h"
#include "text/tokenizer/sentencepiece.h"
#include "text/tokenizer/tiktoken.h"

#include <stdlib.h>

#define NEITHER "it is neither a whole SentencePiece model nor tiktoken's list of tokens"

static bool is_kimis(const Recipe *recipe) {
    return strcmp(recipe->source, TIKTOKEN_MODEL_FILE) == 0;
}

static bool read_list(Recipe *recipe, Span text, Error *err) {
    if (is_kimis(recipe))
        return tiktoken_read_kimi(recipe, text, err);
    return tiktoken_detect(text) ? tiktoken_read_llama3(recipe, text, err) : error_damaged(err, NEITHER);
}

/* Of the two forms only this one is text, which an editor may have saved. */
static bool read_as_text(Recipe *recipe, Span file, Error *err) {
    ByteBuffer copy = {0};
    if (!buffer_append(&copy, file, err))
        return false;
    Bytes text = {copy.data, copy.size};
    bool ok = file_decode_text(&text, err) ? read_list(recipe, (Span){text.data, text.size}, err)
                                           : error_damaged(err, NEITHER);
    free(text.data);
    return ok;
}

static bool read_either_form(Recipe *recipe, Span file, Error *err) {
    if (file.size > RECIPE_MODEL_MAX_BYTES)
        return error_input(err, "it is larger than the limit of %s. Add the model's tokenizer.json",
                           size_text(RECIPE_MODEL_MAX_BYTES).text);
    if (span_starts_with(file, span_of("version https://git-lfs")))
        return error_input(err, "it is a Git LFS pointer, not the file itself. Run `git lfs pull`");
    bool is_model = false;
    return (is_kimis(recipe) || sentencepiece_read(recipe, file, &is_model, err)) &&
           (is_model || read_as_text(recipe, file, err));
}

bool recipe_model_read(Recipe *recipe, const char *name, Span file, Error *err) {
    recipe->source = name;
    recipe->add_bos = !is_kimis(recipe);
    recipe->pipeline = json_pack("{s{s{} s[]} s[]}", "model", "vocab", "ranks", "added_tokens");
    if (!recipe->pipeline)
        return error_no_memory(err);
    return read_either_form(recipe, file, err) || error_context(err, "%s", recipe->source);
}

/* The config may list a user-defined piece again and say that it is not normalized, as Gemma's does. But a
 * piece that holds the mark for a space is found only once the normalizer has written that mark. */
static bool needs_normalized_text(const json_t *token) {
    return !json_is_true(json_member(token, "special")) &&
           strstr(field_span(json_member(token, "content")).data, SENTENCEPIECE_SPACE);
}

bool recipe_model_finish(Recipe *recipe, Error *err) {
    /* To Kimi's tokenizer, a token that the config mentions without giving it an id is plain text. */
    while (is_kimis(recipe) && json_array_size(recipe->added_tokens) > KIMI_RESERVED_IDS)
        json_array_remove(recipe->added_tokens, json_array_size(recipe->added_tokens) - 1);
    for (size_t i = 0; i < json_array_size(recipe->added_tokens); i++) {
        json_t *token = json_array_get(recipe->added_tokens, i);
        bool is_piece = json_member(token, "spelled") != NULL;
        if (is_piece && !needs_normalized_text(token))
            continue;
        if (json_object_set_new(token, "normalized", json_boolean(is_piece)) != 0)
            return error_no_memory(err);
    }
    return true;
}
