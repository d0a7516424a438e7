#include "text/chat/source.h"

#include "text/chat/supplied.h"
#include "text/tokenizer/fields.h"

static ChatSource whole_file(const TextFiles *files, const char *name) {
    const Bytes *content = text_files_find(files, name);
    return content ? (ChatSource){name, {content->data, content->size}} : (ChatSource){0};
}

/* `named` maps names to templates, or lists them as {"name": ..., "template": ...}, and then the last counts.
 */
static ChatSource find_named(const json_t *named, const char *name, const char *file) {
    const json_t *found = json_member(named, name);
    for (size_t i = 0; i < json_array_size(named); i++)
        if (span_equals(field_span(json_member(json_array_get(named, i), "name")), span_of(name)))
            found = json_member(json_array_get(named, i), "template");
    return json_is_string(found) ? (ChatSource){file, field_span(found)} : (ChatSource){0};
}

static void read_member(const json_t *object, const char *file, ChatSources *out) {
    const json_t *given = json_member(object, "chat_template");
    out->plain =
        json_is_string(given) ? (ChatSource){file, field_span(given)} : find_named(given, "default", file);
    if (!out->for_tools.file)
        out->for_tools = find_named(given, "tool_use", file);
}

/* A model that also takes images or sound may keep its templates with its processor alone. */
static bool read_processors(const TextFiles *files, ChatSources *out, Error *err) {
    static const char *const NAMES[] = {"processor_config.json", "chat_template.json"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        const Bytes *content = text_files_find(files, NAMES[i]);
        if (!content || json_member(out->parsed, "chat_template"))
            continue;
        json_decref(out->parsed);
        out->parsed = json_parse(content->data, content->size, NAMES[i], err);
        if (!out->parsed)
            return false;
        read_member(out->parsed, NAMES[i], out);
    }
    return true;
}

static bool supply_by_type(const TextFiles *files, ChatSources *out, Error *err) {
    const Bytes *content = text_files_find(files, "config.json");
    if (!content)
        return true;
    json_t *config = json_parse(content->data, content->size, "config.json", err);
    if (!config)
        return false;
    Span text = supplied_chat_template(field_span(json_member(config, "model_type")));
    if (text.size > 0)
        out->plain = (ChatSource){"llm-cluster itself", text};
    json_decref(config);
    return true;
}

bool chat_sources_find(const TextFiles *files, const json_t *config, ChatSources *out, Error *err) {
    *out = (ChatSources){.plain = whole_file(files, "additional_chat_templates/default.jinja"),
                         .for_tools = whole_file(files, "additional_chat_templates/tool_use.jinja")};
    if (!out->plain.file)
        out->plain = whole_file(files, "chat_template.jinja");
    if (!out->plain.file)
        read_member(config, "tokenizer_config.json", out);
    if (!out->plain.file && !read_processors(files, out, err))
        return false;
    return out->plain.file || supply_by_type(files, out, err);
}
