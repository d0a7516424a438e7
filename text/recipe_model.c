#include "text/recipe_model.h"

#include "common/file.h"
#include "text/sentencepiece.h"
#include "text/tiktoken.h"
#include "text/vocabulary.h"

#include <stdlib.h>

void recipe_model_blame(Error *err) {
    Error cause = *err;
    error_input(err, "%s. It is damaged or incomplete; copy it again", cause.message);
}

bool recipe_model_add_token(Recipe *recipe, Span spelling, uint32_t rank, Error *err) {
    json_t *model = json_member(recipe->pipeline, "model");
    json_t *vocabulary = json_member(model, "vocab"), *ranks = json_member(model, "ranks");
    size_t id = json_array_size(ranks);
    Buffer key = {0};
    bool ok = buffer_append_replacing(&key, spelling, (Span){"", 1}, span_of(FIELD_KEY_NUL), err) &&
              ((json_object_set_new(vocabulary, key.data, json_integer((json_int_t)id)) == 0 &&
                json_array_append_new(ranks, json_integer(rank)) == 0) ||
               error_no_memory(err));
    free(key.data);
    return ok && (json_object_size(vocabulary) > id ||
                  error_damaged(err, "it has the token %s twice", span_quote(spelling).text));
}

bool recipe_model_add_special(Recipe *recipe, Span content, const char *role, Error *err) {
    json_t *token = json_pack("{ss% sb}", "content", content.data, content.size, "special", true);
    return (json_array_append_new(json_member(recipe->pipeline, "added_tokens"), token) == 0 &&
            (!role || json_object_get(recipe->config, role) ||
             json_object_set(recipe->config, role, json_member(token, "content")) == 0)) ||
           error_no_memory(err);
}

bool recipe_model_set_stages(Recipe *recipe, json_t *stages, Error *err) {
    bool ok = json_object_update_recursive(recipe->pipeline, stages) == 0 || error_no_memory(err);
    json_decref(stages);
    return ok;
}

/* Of the two forms only this one is text, which an editor may have saved. */
static bool read_as_text(Recipe *recipe, Span file, Error *err) {
    Buffer copy = {0};
    if (!buffer_append(&copy, file, err))
        return false;
    Bytes text = {copy.data, copy.size};
    bool ok =
        file_decode_text(&text, err) && tiktoken_detect((Span){text.data, text.size})
            ? tiktoken_read(recipe, (Span){text.data, text.size}, err)
            : error_damaged(err, "it is neither a whole SentencePiece model nor tiktoken's list of tokens");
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
    return sentencepiece_read(recipe, file, &is_model, err) && (is_model || read_as_text(recipe, file, err));
}

bool recipe_model_read(Recipe *recipe, Span file, Error *err) {
    recipe->source = "tokenizer.model";
    recipe->add_bos = true;
    recipe->pipeline = json_pack("{s{s{} s[]} s[]}", "model", "vocab", "ranks", "added_tokens");
    if (!recipe->pipeline)
        return error_no_memory(err);
    return read_either_form(recipe, file, err) || error_context(err, "%s", recipe->source);
}

bool recipe_model_finish(Recipe *recipe, Error *err) {
    for (size_t i = 0; i < json_array_size(recipe->added_tokens); i++) {
        json_t *token = json_array_get(recipe->added_tokens, i);
        if (!json_member(token, "spelled") && json_object_set_new(token, "normalized", json_false()) != 0)
            return error_no_memory(err);
    }
    return true;
}
