#include "text/tokenizer/frame.h"

#include "text/quote.h"
#include "text/tokenizer/recipe_tokens.h"

static bool add_id(FrameSide *side, int32_t id, Error *err) {
    if (side->count == FRAME_MAX_IDS)
        return error_unsupported(err, "a template with more than %d ids on one side", FRAME_MAX_IDS);
    side->ids[side->count++] = id;
    return true;
}

static bool add_special(FrameSide *side, const json_t *template, Span name, int32_t size, Error *err) {
    const json_t *ids = json_member(json_member(json_member(template, "special_tokens"), name.data), "ids");
    if (!json_is_array(ids))
        return error_input(err, "\"special_tokens\" must list the ids of %s", span_quote(name).text);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *value = json_array_get(ids, i);
        json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
        if (id < 0 || id >= size)
            return error_input(err, "the ids of %s must be from 0 to %d", span_quote(name).text, size - 1);
        if (!add_id(side, (int32_t)id, err))
            return false;
    }
    return true;
}

static bool load_template(Frame *frame, const json_t *template, int32_t size, Error *err) {
    const json_t *items = json_member(template, "single");
    size_t texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        Span name = field_span(json_member(json_member(item, "SpecialToken"), "id"));
        if (span_equals(field_span(json_member(json_member(item, "Sequence"), "id")), span_of("A")))
            texts++;
        else if (!add_special(texts == 0 ? &frame->before : &frame->after, template, name, size, err))
            return false;
    }
    return texts == 1 || error_input(err, "the template \"single\" must hold the sequence A once");
}

static bool load_processors(Frame *frame, const json_t *json, int32_t size, Error *err) {
    enum { TEMPLATE, BYTE_LEVEL }; /* the second changes only offsets */
    static const char *const TYPES[] = {"TemplateProcessing", "ByteLevel", NULL};
    StepList list;
    if (!field_steps(json, "processors", &list, err))
        return false;
    for (size_t i = 0, templates = 0; i < list.count; i++) {
        int type = -1;
        if (!field_choice(list.steps[i], "type", TYPES, &type, err))
            return false;
        if (type == TEMPLATE && templates++ > 0)
            return error_unsupported(err, "a second %s step", TYPES[type]);
        if (type == TEMPLATE && !load_template(frame, list.steps[i], size, err))
            return false;
    }
    return true;
}

/* As in transformers, a role that no token has adds nothing. */
static bool add_role(FrameSide *side, const Recipe *recipe, const char *role, const AddedTokens *added,
                     Error *err) {
    int32_t id = added_find(added, recipe_token_content(json_member(recipe->config, role)));
    return id == NO_TOKEN || add_id(side, id, err);
}

bool frame_load(Frame *frame, const Recipe *recipe, const AddedTokens *added, int32_t size, Error *err) {
    if (!load_processors(frame, json_member(recipe->pipeline, "post_processor"), size, err))
        return error_context(err, "post_processor");
    return (!recipe->add_bos || add_role(&frame->before, recipe, "bos_token", added, err)) &&
           (!recipe->add_eos || add_role(&frame->after, recipe, "eos_token", added, err));
}
