#include "text/tokenizer/recipe_build.h"

#include "text/quote.h"
#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>

void recipe_blame(Error *err) {
    Error cause = *err;
    error_input(err, "%s. It is damaged or incomplete; copy it again", cause.message);
}

bool recipe_add_token(Recipe *recipe, Span spelling, uint32_t rank, Error *err) {
    json_t *model = json_member(recipe->pipeline, "model");
    json_t *vocabulary = json_member(model, "vocab"), *ranks = json_member(model, "ranks");
    size_t id = json_array_size(ranks);
    ByteBuffer key = {0};
    bool ok = buffer_append_replacing(&key, spelling, (Span){"", 1}, span_of(FIELD_KEY_NUL), err) &&
              ((json_object_set_new(vocabulary, key.data, json_integer((json_int_t)id)) == 0 &&
                json_array_append_new(ranks, json_integer(rank)) == 0) ||
               error_no_memory(err));
    free(key.data);
    return ok && (json_object_size(vocabulary) > id ||
                  error_damaged(err, "it has the token %s twice", span_quote(spelling).text));
}

bool recipe_add_special(Recipe *recipe, Span content, const char *role, Error *err) {
    json_t *token = json_pack("{ss% sb}", "content", content.data, content.size, "special", true);
    return (json_array_append_new(json_member(recipe->pipeline, "added_tokens"), token) == 0 &&
            (!role || json_object_get(recipe->config, role) ||
             json_object_set(recipe->config, role, json_member(token, "content")) == 0)) ||
           error_no_memory(err);
}

bool recipe_set_stages(Recipe *recipe, json_t *stages, Error *err) {
    bool ok = json_object_update_recursive(recipe->pipeline, stages) == 0 || error_no_memory(err);
    json_decref(stages);
    return ok;
}
