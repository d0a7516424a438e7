#include "text/gguf/convert.h"

#include "text/gguf/pipeline.h"
#include "text/unicode.h"

#include <math.h>
#include <stdlib.h>

static bool dump(const json_t *json, size_t flags, Bytes *out, Error *err) {
    char *text = json_dumps(json, flags);
    if (!text)
        return error_no_memory(err);
    *out = (Bytes){text, strlen(text)};
    return true;
}

static bool make_tokenizer(const GgufFile *file, Bytes *out, Error *err) {
    const GgufStyle *style;
    if (!gguf_style_find(file, &style, err))
        return false;
    if (!style)
        return true;
    GgufTokens tokens = {0};
    json_t *pipeline = json_object();
    bool ok = (pipeline || error_no_memory(err)) && gguf_tokens_read(file, &tokens, err) &&
              gguf_pipeline_describe(file, style, &tokens, pipeline, err) &&
              dump(pipeline, JSON_COMPACT, out, err);
    json_decref(pipeline);
    gguf_tokens_free(&tokens);
    return ok;
}

/* A role would make plain text a special token, so only added tokens get one. */
static bool name_roles(const GgufTokens *tokens, json_t *config, Error *err) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        int64_t id = tokens->roles[role];
        if (id < 0 || !gguf_token_is_added(tokens, (size_t)id))
            continue;
        Span text = gguf_token_text(tokens, (size_t)id);
        if (json_object_set_new(config, gguf_role_name((TokenRole)role),
                                json_stringn(text.data, text.size)) != 0)
            return error_no_memory(err);
    }
    return true;
}

/* The class is named so that no config.json can bring in the defaults of another. */
static bool make_config(const GgufFile *file, Bytes *out, Error *err) {
    if (!gguf_key(file, GGUF_TOKENIZER "tokens"))
        return true;
    GgufTokens tokens = {0};
    json_t *config = json_pack("{ss}", "tokenizer_class", "PreTrainedTokenizerFast");
    bool ok = (config || error_no_memory(err)) && gguf_tokens_read(file, &tokens, err) &&
              name_roles(&tokens, config, err) && dump(config, JSON_INDENT(2), out, err);
    json_decref(config);
    gguf_tokens_free(&tokens);
    return ok;
}

static json_t *describe_number(double value) {
    bool is_whole = value == floor(value) && fabs(value) <= INT32_MAX;
    return is_whole ? json_integer((json_int_t)value) : json_real(value);
}

static bool add_suppressed(const GgufFile *file, json_t *config, Error *err) {
    static const char KEY[] = GGUF_TOKENIZER "suppress_tokens";
    GgufNumbers ids = {0};
    if (!gguf_numbers(file, KEY, &ids, err))
        return false;
    bool ok = ids.count == 0 || json_object_set_new(config, "suppress_tokens", json_array()) == 0 ||
              error_no_memory(err);
    json_t *list = json_member(config, "suppress_tokens");
    for (size_t i = 0; ok && i < ids.count; i++)
        ok = (isfinite(ids.items[i]) || error_bad_vocabulary(err, file, "item %zu of %s is no id", i, KEY)) &&
             (json_array_append_new(list, describe_number(ids.items[i])) == 0 || error_no_memory(err));
    free(ids.items);
    return ok;
}

static bool make_generation_config(const GgufFile *file, Bytes *out, Error *err) {
    static const struct {
        const char *key, *name;
    } DEFAULTS[] = {{"general.sampling.temp", "temperature"},
                    {"general.sampling.top_k", "top_k"},
                    {"general.sampling.top_p", "top_p"},
                    {"general.sampling.min_p", "min_p"},
                    {"general.sampling.penalty_repeat", "repetition_penalty"}};
    json_t *config = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(DEFAULTS); i++) {
        double value = NAN;
        ok = gguf_number_at(file, DEFAULTS[i].key, 0, &value, err);
        if (!ok || isnan(value))
            continue;
        ok = json_object_set_new(config, DEFAULTS[i].name, describe_number(value)) == 0 ||
             error_no_memory(err);
    }
    ok = ok && add_suppressed(file, config, err) &&
         (json_object_size(config) == 0 || dump(config, JSON_INDENT(2) | JSON_REAL_PRECISION(9), out, err));
    json_decref(config);
    return ok;
}

/* It is decoded as a file is, so that a saved copy reads the same. */
static bool read_template(const GgufFile *file, const char *key, Bytes *out, Error *err) {
    if (!gguf_string(file, key, out, err))
        return false;
    if (!out->data)
        return true;
    size_t valid = utf8_valid_size((Span){out->data, out->size});
    if (valid == out->size ? file_decode_text(out, err) || error_context(err, "%s: %s", file->path.text, key)
                           : error_bad_vocabulary(err, file, "%s is not UTF-8 at byte %zu", key, valid))
        return true;
    free(out->data);
    *out = (Bytes){0};
    return false;
}

/* Only the model's type is wanted from a config, and only where a chat format is supplied for it. */
static bool make_model_config(const GgufFile *file, Bytes *out, Error *err) {
    Bytes text = {0};
    if (!gguf_string(file, "general.architecture", &text, err))
        return false;
    Span architecture = {text.data, text.size};
    const char *type = span_equals(architecture, span_of("deepseek32"))  ? "deepseek_v32"
                       : span_equals(architecture, span_of("deepseek4")) ? "deepseek_v4"
                                                                         : NULL;
    free(text.data);
    if (!type)
        return true;
    json_t *config = json_pack("{ss}", "model_type", type);
    bool ok = dump(config, JSON_COMPACT, out, err);
    json_decref(config);
    return ok;
}

bool gguf_convert_text(const GgufFile *file, const char *name, Bytes *out, Error *err) {
    *out = (Bytes){0};
    if (strcmp(name, "tokenizer.json") == 0)
        return make_tokenizer(file, out, err);
    if (strcmp(name, "tokenizer_config.json") == 0)
        return make_config(file, out, err);
    if (strcmp(name, "config.json") == 0)
        return make_model_config(file, out, err);
    if (strcmp(name, "generation_config.json") == 0)
        return make_generation_config(file, out, err);
    if (strcmp(name, "chat_template.jinja") == 0)
        return read_template(file, "tokenizer.chat_template", out, err);
    if (strcmp(name, "additional_chat_templates/tool_use.jinja") == 0)
        return read_template(file, "tokenizer.chat_template.tool_use", out, err);
    return true;
}
