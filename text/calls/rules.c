#include "text/calls/rules.h"

#include "text/calls/description.h"
#include "text/grammar/grammar.h"

#include <stdlib.h>

/* Arguments that come before the name must be followed through every schema at once. */
enum { MOST_SCHEMAS_BEFORE_A_NAME = 16 };

/* What follows a mark that is only quoted, and begins no call in any format. */
#define AFTER_A_QUOTED_MARK "[`'.,;)]| [a-zA-Z(]|\"[ .,;:)]"

static json_t *pattern(const Turn *turn, const char *text) {
    return description_pattern(turn->syntax, text, GAPS_WIDE);
}

/* The marks of a pattern as it is written, between two texts. */
static json_t *written(const Turn *turn, const char *before, const char *text, const char *after) {
    Tape tape = {0};
    tape_print(&tape, before);
    pattern_write(&tape, text, span_of(""), span_of(""));
    tape_print(&tape, after);
    json_t *marks = tape.has_failed ? NULL : description_marks(turn->syntax, tape_span(&tape));
    free(tape.bytes.data);
    return marks;
}

static json_t *until(const Turn *turn, const char *mark) {
    return description_until(written(turn, "", mark, ""), json_array());
}

/* ---- Arguments ---- */

static json_t *describe_tags(const Turn *turn, const char *middle) {
    const ArgumentTags *tags = &turn->syntax->calls.tags;
    const char *padding = tags->pads ? "\n" : "";
    return DESCRIPTION_LIST(written(turn, "", tags->open, ""), written(turn, "", middle, padding),
                            written(turn, padding, tags->close, ""));
}

/* Takes over `schema`. The name is that of the tool's schema, for errors. */
static json_t *describe_schema(const Turn *turn, json_t *schema, json_t *types, json_t *name) {
    const CallFormat *format = &turn->syntax->calls;
    const ArgumentTags *tags = &format->tags;
    if (format->arguments != ARGUMENTS_TAGGED)
        return json_pack("{so so*}", "schema", schema, "name", name);
    return description_sequence(json_pack("{so so so sO* so*}", "tagged", schema, "string",
                                          describe_tags(turn, tags->string), "other",
                                          describe_tags(turn, tags->other ? tags->other : tags->string),
                                          "types", types, "name", name),
                                pattern(turn, tags->end));
}

static json_t *describe_held(const Turn *turn, const Tool *tool) {
    return describe_schema(turn, json_incref(tool->schema), tool->types,
                           json_sprintf("tools[%zu].function.parameters", tool->index));
}

static json_t *describe_key(const Turn *turn) {
    const ArgumentTags *tags = &turn->syntax->calls.tags;
    json_t *middle = pattern(turn, tags->string);
    return description_sequence(description_regex("[^<>\"\\x00-\\x1f]{1,256}"),
                                tags->other ? description_choice(middle, pattern(turn, tags->other))
                                            : middle);
}

/* A value and the tag after it, `wanted` and not `unwanted`. */
static json_t *describe_value(const Syntax *syntax, const char *wanted, const char *unwanted) {
    json_t *without = description_add_spellings(json_array(), "", unwanted);
    if (syntax->to_mistake && !syntax_find_code(syntax->to_mistake))
        without = description_add_spellings(without, "", syntax->to_mistake);
    return description_until(description_add_spellings(json_array(), "", wanted), without);
}

/* Any keys in any order. Whatever a value is, the parser makes JSON of it. */
static json_t *describe_any_tagged(const Turn *turn) {
    const Syntax *syntax = turn->syntax;
    json_t *more =
        description_sequence(describe_value(syntax, syntax->to_key, syntax->to_end), describe_key(turn));
    return description_choice(pattern(turn, syntax->calls.tags.end),
                              description_sequence(pattern(turn, syntax->calls.tags.open), describe_key(turn),
                                                   description_repeat(more),
                                                   describe_value(syntax, syntax->to_end, syntax->to_key)));
}

static json_t *describe_any_arguments(const Turn *turn) {
    const Syntax *syntax = turn->syntax;
    if (syntax->calls.arguments == ARGUMENTS_BRACED)
        return description_sequence(pattern(turn, "{"), until(turn, syntax->calls.tail));
    if (syntax->calls.arguments == ARGUMENTS_TAGGED && !syntax_find_code(syntax->to_key) &&
        !syntax_find_code(syntax->to_end))
        return describe_any_tagged(turn);
    return describe_schema(turn, json_pack("{ss}", "type", "object"), NULL, NULL);
}

/* ---- Calls ---- */

static json_t *describe_name(const Tool *tool) {
    return json_pack("{ss%}", "text", tool->name.data, tool->name.size);
}

/* From the first place where tools differ to the last. */
static json_t *describe_named(const Turn *turn, const CallShape *shape, json_t *name, json_t *arguments) {
    if (*shape->late)
        return description_sequence(arguments, pattern(turn, shape->late), name,
                                    pattern(turn, strchr(shape->late, '$') + 1));
    return description_sequence(name, pattern(turn, strchr(shape->head, '$') + 1), arguments);
}

static size_t count_schemas(const ToolSet *set) {
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++)
        count += set->tools[i].schema != NULL;
    return count;
}

static json_t *add_shape(json_t *shapes, const Turn *turn, const CallShape *shape) {
    const CallFormat *format = &turn->syntax->calls;
    size_t schemas = count_schemas(&turn->tools);
    bool takes_schemas =
        schemas > 0 && !shape->lacks_arguments && (!*shape->late || schemas <= MOST_SCHEMAS_BEFORE_A_NAME);
    bool has_free_tools = schemas < turn->tools.count;
    if (!takes_schemas && !has_free_tools)
        return shapes;
    /* Free arguments in braces end only with their tail. */
    const char *inner_tail = format->arguments == ARGUMENTS_BRACED ? format->tail : "";
    json_t *ways = json_array(), *free_names = json_array();
    for (const Tool *tool = turn->tools.tools; tool < turn->tools.tools + turn->tools.count; tool++) {
        if (!tool->schema)
            free_names = description_add(free_names, describe_name(tool));
        else if (takes_schemas)
            ways = description_add(ways, describe_named(turn, shape, describe_name(tool),
                                                        description_sequence(describe_held(turn, tool),
                                                                             pattern(turn, inner_tail))));
    }
    if (has_free_tools)
        ways = description_add(ways, describe_named(turn, shape, description_any_of(free_names),
                                                    shape->lacks_arguments ? description_nothing()
                                                                           : describe_any_arguments(turn)));
    else
        json_decref(free_names);
    return description_add(shapes,
                           description_sequence(pattern(turn, shape->head), description_any_of(ways)));
}

/* All that follows an opening. */
static json_t *describe_calls(const Turn *turn) {
    const CallFormat *format = &turn->syntax->calls;
    json_t *shapes = json_array();
    for (size_t i = 0; i < FORMAT_MAX_SHAPES && format->shapes[i].head; i++)
        shapes = add_shape(shapes, turn, &format->shapes[i]);
    json_t *call = description_sequence(
        description_any_of(shapes), pattern(turn, format->arguments == ARGUMENTS_BRACED ? "" : format->tail));
    json_t *more =
        format->again && !turn->is_serial
            ? description_repeat(description_sequence(pattern(turn, format->again), json_incref(call)))
            : description_nothing();
    return description_sequence(call, more, pattern(turn, format->close), description_regex("\\n?"));
}

/* ---- Openings ---- */

static size_t count_openings(const Turn *turn) {
    size_t count = 0;
    while (count < FORMAT_MAX_OPENINGS && turn->syntax->calls.openings[count].pattern)
        count++;
    return count;
}

/* An opening with no prose before it. */
static json_t *describe_opening(const Turn *turn) {
    json_t *openings = json_array();
    for (size_t i = 0; i < count_openings(turn); i++)
        openings = description_add(
            openings,
            description_pattern(turn->syntax, turn->syntax->calls.openings[i].pattern, GAPS_NARROW));
    return description_sequence(description_regex("[ \\n]{0,2}"), description_any_of(openings));
}

/* The texts that open a call in the middle of prose, or else at its start. */
static json_t *list_text_openings(const Turn *turn, bool at_start) {
    json_t *marks = json_array();
    for (size_t i = 0; i < count_openings(turn); i++) {
        CallOpening opening = turn->syntax->calls.openings[i];
        if (!syntax_find_code(opening.pattern) && (at_start || opening.place != OPENS_ANSWER))
            marks = description_add_spellings(marks, !at_start && opening.place == OPENS_LINE ? "\n" : "",
                                              opening.pattern);
    }
    return marks;
}

static bool opens_with_token(CallOpening opening) {
    return pattern_is_code(opening.pattern[0]) && opening.place != OPENS_ANSWER;
}

static json_t *first_token(const Turn *turn, CallOpening opening) {
    return description_sequence_of(description_marks(turn->syntax, (Span){opening.pattern, 1}));
}

/* Adds the special tokens that open a call, but for that of the opening `except`. */
static json_t *add_token_openings(json_t *marks, const Turn *turn, size_t except) {
    for (size_t i = 0; i < count_openings(turn); i++)
        if (i != except && opens_with_token(turn->syntax->calls.openings[i]))
            marks = description_add(marks, first_token(turn, turn->syntax->calls.openings[i]));
    return marks;
}

static json_t *describe_until_text_opening(const Turn *turn) {
    return description_until(list_text_openings(turn, false),
                             add_token_openings(json_array(), turn, SIZE_MAX));
}

/* Prose in two kinds: `*alone` is a whole answer, and `*leading` ends with an opening. */
static void describe_prose(const Turn *turn, json_t **alone, json_t **leading) {
    json_t *texts = list_text_openings(turn, false), *ways = json_array(), *start = description_nothing();
    if (json_array_size(texts) > 0) {
        ways = description_add(ways, describe_until_text_opening(turn));
        start = description_sequence(
            start, description_repeat(description_sequence(describe_until_text_opening(turn),
                                                           description_regex(AFTER_A_QUOTED_MARK))));
    }
    bool needs_guard = false;
    for (size_t i = 0; i < count_openings(turn); i++) {
        CallOpening opening = turn->syntax->calls.openings[i];
        needs_guard |= opening.place != OPENS_ANYWHERE && !syntax_find_code(opening.pattern);
        if (opens_with_token(opening))
            ways = description_add(
                ways, description_sequence(
                          description_until(DESCRIPTION_LIST(first_token(turn, opening)),
                                            add_token_openings(list_text_openings(turn, false), turn, i)),
                          description_pattern(turn->syntax, opening.pattern + 1, GAPS_NARROW)));
    }
    json_t *parted, *unsettled = NULL;
    if (needs_guard && turn->start != STARTS_IN_TEXT) {
        description_avoid(list_text_openings(turn, true), &parted, &unsettled);
        start = description_sequence(parted, start);
    } else {
        needs_guard = false;
    }
    *alone = description_sequence(json_incref(start),
                                  description_until(json_array(), add_token_openings(texts, turn, SIZE_MAX)));
    *leading = description_sequence(start, description_any_of(ways));
    if (needs_guard) {
        *alone = description_choice(*alone, unsettled);
        *leading = description_choice(*leading, describe_opening(turn));
    }
}

/* ---- The answer ---- */

/* Takes over `text`, the constraint, which is NULL where there is none. */
static json_t *describe_answer(const Turn *turn, json_t *text) {
    if (turn->mode == CALLS_REQUIRED) {
        json_decref(text);
        return description_sequence(describe_opening(turn), describe_calls(turn));
    }
    if (turn->is_constrained)
        return turn_has_calls(turn) && turn->start != STARTS_IN_TEXT
                   ? description_choice(text,
                                        description_sequence(describe_opening(turn), describe_calls(turn)))
                   : text;
    json_t *alone, *leading;
    describe_prose(turn, &alone, &leading);
    if (turn_has_calls(turn))
        return description_choice(alone, description_sequence(leading, describe_calls(turn)));
    json_decref(leading);
    return alone;
}

static json_t *describe_plain_turn(const Turn *turn, json_t *text) {
    const ThoughtFormat *thoughts = &turn->syntax->thoughts;
    json_t *answer = describe_answer(turn, text);
    if (turn->start != STARTS_IN_THOUGHT && !turn->may_think)
        return answer;
    json_t *thought = description_sequence(until(turn, thoughts->close), description_regex("\\n{0,2}"));
    if (turn->start != STARTS_IN_THOUGHT)
        thought = description_optional(
            description_sequence(description_regex("\\n?"), pattern(turn, thoughts->open), thought));
    return description_sequence(thought, answer);
}

/* An answer of several messages: thoughts and asides, and then a final one or a call. */
static json_t *describe_messages(const Turn *turn, json_t *text) {
    const ThoughtFormat *thoughts = &turn->syntax->thoughts;
    bool is_free = !turn->is_constrained && turn->mode != CALLS_REQUIRED;
    if (!turn->is_constrained)
        text = description_until(json_array(), written(turn, "", thoughts->close, ""));
    if (turn->start == STARTS_IN_TEXT && turn->mode != CALLS_REQUIRED)
        return text;
    json_t *rest = description_sequence(until(turn, thoughts->close), pattern(turn, thoughts->resume));
    json_t *items = json_array(), *last = json_array();
    if (turn->start != STARTS_FRESH)
        items = description_add(items, json_incref(rest));
    if (turn->may_think)
        items = description_add(items, description_repeat(description_sequence(pattern(turn, thoughts->open),
                                                                               json_incref(rest))));
    if (is_free && turn_has_calls(turn))
        items = description_add(items, description_optional(description_sequence(
                                           pattern(turn, thoughts->aside), json_incref(rest))));
    if (turn->mode != CALLS_REQUIRED)
        last = description_add(last, description_sequence(pattern(turn, thoughts->final), json_incref(text)));
    if (turn_has_calls(turn))
        last = description_add(last, description_sequence(describe_opening(turn), describe_calls(turn)));
    json_decref(text);
    json_decref(rest);
    return description_sequence_of(description_add(items, description_any_of(last)));
}

/* ---- Writing ---- */

static int append_json(const char *data, size_t size, void *out) {
    Error ignored;
    return buffer_append(out, (Span){data, size}, &ignored) ? 0 : -1;
}

/* Takes over `description`. */
static bool write_description(json_t *description, ByteBuffer *out, Error *err) {
    out->size = 0;
    bool ok = description && json_dump_callback(description, append_json, out, JSON_COMPACT) == 0;
    json_decref(description);
    return ok || error_no_memory(err);
}

static bool write_turn(Turn *turn, json_t *text, Error *err) {
    json_incref(text);
    return write_description(turn->syntax->thoughts.resume ? describe_messages(turn, text)
                                                           : describe_plain_turn(turn, text),
                             &turn->grammar, err);
}

static bool is_optional_schema(const Tool *tool) {
    return tool->schema && !tool->is_strict;
}

/* Drops the optional schemas that are refused by themselves, or else all of them. The trials share a limit,
 * so that a thousand costly schemas take no longer than two. */
static bool drop_schemas(Turn *turn, bool drops_all, Error *err) {
    size_t work = 0;
    for (Tool *tool = turn->tools.tools; tool < turn->tools.tools + turn->tools.count; tool++) {
        if (!is_optional_schema(tool))
            continue;
        if (!drops_all && !write_description(describe_held(turn, tool), &turn->grammar, err))
            return false;
        if (drops_all || !grammar_try(buffer_span(&turn->grammar), &work))
            tools_drop_schema(tool);
    }
    return true;
}

static bool is_settled(const Turn *turn) {
    for (size_t i = 0; i < turn->tools.count; i++)
        if (is_optional_schema(&turn->tools.tools[i]))
            return grammar_try(buffer_span(&turn->grammar), &(size_t){0});
    return true;
}

bool rules_write(Turn *turn, Span constraint, Error *err) {
    bool has_thoughts = turn->may_think || turn->start == STARTS_IN_THOUGHT || turn->syntax->thoughts.resume;
    if (turn->mode == CALLS_OFF && (!turn->is_constrained || !has_thoughts))
        return constraint.size == 0 || buffer_append(&turn->grammar, constraint, err);
    JsonRules rules = {
        .extras = JSON_HUGE_INTEGERS, .most_values = GRAMMAR_MAX_DESCRIPTION_BYTES / 4, .most_depth = 1024};
    json_t *text = NULL;
    if (turn->is_constrained &&
        !(text = json_parse_within(constraint.data, constraint.size, "the grammar", &rules, err)))
        return false;
    bool ok = write_turn(turn, text, err);
    for (int round = 0; ok && round < 2 && !is_settled(turn); round++)
        ok = drop_schemas(turn, round > 0, err) && write_turn(turn, text, err);
    json_decref(text);
    return ok;
}
