#include "text/template/template.h"

#include "common/file.h"
#include "text/template/parser.h"
#include "text/template/print.h"
#include "text/template/render.h"
#include "text/unicode.h"

#include <stdlib.h>

struct Template {
    Arena arena;
    Node *body;
};

static bool check_source(Span source, Error *err) {
    if (source.size > TEMPLATE_MAX_SOURCE_BYTES)
        return error_input(err, "it is larger than the limit of %s",
                           size_text(TEMPLATE_MAX_SOURCE_BYTES).text);
    size_t valid = utf8_valid_size(source);
    return valid == source.size || error_input(err, "it is not UTF-8 at byte %zu", valid);
}

Template *template_parse(Span source, Error *err) {
    if (!check_source(source, err))
        return NULL;
    Template *template = calloc(1, sizeof *template);
    if (!template) {
        error_no_memory(err);
        return NULL;
    }
    if (parse_template(source, &template->arena, &template->body, err))
        return template;
    template_free(template);
    return NULL;
}

void template_free(Template *template) {
    if (template)
        arena_free(&template->arena);
    free(template);
}

bool template_render_within(const Template *template, const json_t *variables, TemplateLimits *limits,
                            ByteBuffer *out, Error *err) {
    Run run = {.limits = *limits, .err = err};
    Value globals;
    bool ok =
        value_from_json(&run, variables, &globals) && render_template(&run, template->body, globals, out);
    arena_free(&run.arena);
    limits->steps -= run.steps;
    return ok || (run.line > 0 && error_context(err, "line %d", run.line));
}

bool template_render(const Template *template, const json_t *variables, TemplateLimits limits,
                     ByteBuffer *out, Error *err) {
    return template_render_within(template, variables, &limits, out, err);
}

bool template_write_json(const json_t *json, ByteBuffer *out, Error *err) {
    /* The work is in proportion to `json`, which is in memory already. */
    Run run = {.limits = {SIZE_MAX, SIZE_MAX, SIZE_MAX}, .err = err};
    JsonStyle style = {.item_separator = span_of(", "), .key_separator = span_of(": ")};
    Value value;
    bool ok = value_from_json(&run, json, &value) && print_json(&run, value, &style, &value) &&
              buffer_append(out, value.text, err);
    arena_free(&run.arena);
    return ok;
}
