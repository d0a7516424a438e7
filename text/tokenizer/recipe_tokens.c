#include "text/tokenizer/recipe_tokens.h"

#include "text/quote.h"

#include <stdlib.h>

typedef struct {
    json_t *list;       /* the result */
    json_t *by_content; /* the same objects */
    Error *err;
} Gathering;

Span recipe_token_content(const json_t *token) {
    return field_span(json_is_object(token) ? json_member(token, "content") : token);
}

static json_t *find(const Gathering *all, const json_t *token) {
    return json_object_get(all->by_content, recipe_token_content(token).data);
}

static bool mark_special(json_t *token, Error *err) {
    return json_object_set_new(token, "special", json_true()) == 0 || error_no_memory(err);
}

/* Lists a copy of `token`, or updates the listed token that has its content. A special one stays special. */
static bool put(Gathering *all, json_t *token) {
    Span content = recipe_token_content(token);
    if (!json_is_string(json_is_object(token) ? json_member(token, "content") : token) ||
        strlen(content.data) != content.size)
        return error_input(all->err, "each token must have a \"content\" that is a string with no NUL");
    if (content.size == 0)
        return true;
    json_t *listed = find(all, token);
    if (!listed) {
        listed = json_pack("{ss}", "content", content.data);
        if (json_array_append_new(all->list, listed) != 0 ||
            json_object_set(all->by_content, content.data, listed) != 0)
            return error_no_memory(all->err);
    }
    bool special = json_is_true(json_member(listed, "special"));
    if (json_is_object(token) && json_object_update(listed, token) != 0)
        return error_no_memory(all->err);
    return !special || mark_special(listed, all->err);
}

static bool put_list(Gathering *all, const json_t *list) {
    if (list && !json_is_array(list))
        return error_input(all->err, "it must be a list, [...]");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!put(all, json_array_get(list, i)))
            return false;
    return true;
}

typedef struct {
    json_int_t id;
    json_t *token; /* owned */
} Numbered;

/* added_tokens_decoder maps ids to tokens, and added_tokens.json maps contents to ids. */
static bool read_numbered(const char *key, json_t *value, bool keyed_by_id, Numbered *out, Error *err) {
    char *end;
    out->id = keyed_by_id ? strtoll(key, &end, 10) : json_integer_value(value);
    if (keyed_by_id ? end == key || *end != '\0' || !json_is_object(value) : !json_is_integer(value))
        return error_input(err, "the entry %s must pair a token with its id", span_quote(span_of(key)).text);
    out->token = keyed_by_id ? json_incref(value) : json_string(key);
    return out->token || error_no_memory(err);
}

static int compare_ids(const void *first, const void *second) {
    const Numbered *a = first, *b = second;
    return (a->id > b->id) - (a->id < b->id);
}

static bool put_in_id_order(Gathering *all, json_t *map, bool keyed_by_id) {
    if (map && !json_is_object(map))
        return error_input(all->err, "it must be an object, {...}");
    Numbered *entries = calloc(json_object_size(map) + 1, sizeof *entries);
    if (!entries)
        return error_no_memory(all->err);
    size_t count = 0;
    bool ok = true;
    const char *key;
    json_t *value;
    json_object_foreach(map, key, value) {
        ok = ok && read_numbered(key, value, keyed_by_id, &entries[count++], all->err);
    }
    qsort(entries, count, sizeof *entries, compare_ids);
    for (size_t i = 0; i < count; i++) {
        ok = ok && put(all, entries[i].token);
        json_decref(entries[i].token);
    }
    free(entries);
    return ok;
}

/* A token that has a role, such as eos_token, becomes special even if another file describes it as plain. */
static bool put_special(Gathering *all, json_t *token, bool has_role) {
    json_t *listed = find(all, token);
    if (!listed && !put(all, token))
        return false;
    bool described = json_object_size(listed) > 1;
    listed = find(all, token);
    return !listed || (described && !has_role) || mark_special(listed, all->err);
}

bool recipe_is_role(const char *key) {
    const char *last_word = strrchr(key, '_');
    return last_word && strcmp(last_word, "_token") == 0;
}

/* A multimodal model may name its own roles in "extra_special_tokens". They count as the config's members, so
 * that a chat template can use them. */
static bool adopt_extra_roles(json_t *config, Error *err) {
    const char *key;
    json_t *token;
    json_object_foreach(json_member(config, "extra_special_tokens"), key, token) {
        if (recipe_is_role(key) && json_object_set(config, key, token) != 0)
            return error_no_memory(err);
    }
    return true;
}

static bool put_roles(Gathering *all, json_t *config) {
    static const char *const ROLES[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    for (size_t i = 0; i < COUNT_OF(ROLES); i++) {
        json_t *token = json_member(config, ROLES[i]);
        if (token && !put_special(all, token, true))
            return error_context(all->err, "%s", ROLES[i]);
    }
    const char *key;
    json_t *token;
    json_object_foreach(config, key, token) { /* the model's own, such as image_token */
        if (recipe_is_role(key) && json_is_string(token) && !put_special(all, token, true))
            return false;
    }
    return true;
}

/* `extras` is a list of tokens, or maps roles to tokens. */
static bool put_extras(Gathering *all, json_t *extras) {
    if (extras && !json_is_array(extras) && !json_is_object(extras))
        return error_input(all->err, "it must be a list, [...]");
    for (size_t i = 0; i < json_array_size(extras); i++)
        if (!put_special(all, json_array_get(extras, i), false))
            return false;
    const char *role;
    json_t *token;
    json_object_foreach(extras, role, token) {
        if (!put_special(all, token, true))
            return false;
    }
    return true;
}

static bool gather(Gathering *all, const Recipe *recipe, json_t *legacy_ids) {
    static const char *const EXTRAS[] = {"extra_special_tokens", "additional_special_tokens"};
    if (!put_list(all, json_member(recipe->pipeline, "added_tokens")))
        return error_context(all->err, "tokenizer.json: added_tokens");
    if (!put_in_id_order(all, json_member(recipe->config, "added_tokens_decoder"), true))
        return error_context(all->err, "tokenizer_config.json: added_tokens_decoder");
    if (!put_in_id_order(all, legacy_ids, false))
        return error_context(all->err, "added_tokens.json");
    bool ok = adopt_extra_roles(recipe->config, all->err) && put_roles(all, recipe->config);
    for (size_t i = 0; ok && i < COUNT_OF(EXTRAS); i++)
        ok = put_extras(all, json_member(recipe->config, EXTRAS[i])) ||
             error_context(all->err, "%s", EXTRAS[i]);
    return ok || error_context(all->err, "tokenizer_config.json or special_tokens_map.json");
}

bool recipe_gather_tokens(Recipe *recipe, json_t *legacy_ids, Error *err) {
    recipe->added_tokens = json_array();
    Gathering all = {.list = recipe->added_tokens, .by_content = json_object(), .err = err};
    bool ok = all.list && all.by_content ? gather(&all, recipe, legacy_ids) : error_no_memory(err);
    json_decref(all.by_content);
    return ok;
}
