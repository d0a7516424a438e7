/* Finds a model's format by rendering a call with its template, and keeping the row that parses it back. */
#include "text/calls/dialect.h"

#include "text/calls/sorter.h"
#include "text/calls/write.h"
#include "text/template/characters.h"

#include <stdlib.h>

#define TOOL_NAME "probe_tool"
#define ARGUMENTS "{\"city\": \"Lodz\", \"days\": 7}"
#define TOOLS                                                                                            \
    "[{\"type\": \"function\", \"function\": {\"name\": \"" TOOL_NAME "\", \"description\": \"@tool\", " \
    "\"parameters\": {\"type\": \"object\", \"required\": [\"city\"], \"properties\": {"                 \
    "\"city\": {\"type\": \"string\", \"description\": \"Where\"}, "                                     \
    "\"days\": {\"type\": \"integer\", \"description\": \"How long\"}}}}}]"
#define CALL(id, arguments)                                                                     \
    "{\"id\": \"" id "\", \"type\": \"function\", \"function\": {\"name\": \"" TOOL_NAME "\", " \
    "\"arguments\": " arguments "}}"
#define FIRST_CALL CALL("probe0001", ARGUMENTS)
#define SECOND_CALL CALL("probe0002", "{\"city\": \"@second\"}")
#define SAYS(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define QUESTION SAYS("user", "@question")
#define CALLS(members, calls) "{\"role\": \"assistant\", " members "\"tool_calls\": [" calls "]}"
#define RESULT(id) "{\"role\": \"tool\", \"tool_call_id\": \"" id "\", \"content\": \"@result\"}"
#define WITH_TOOLS(messages) "{\"tools\": " TOOLS ", \"messages\": [" messages "]}"
#define ONE_CALL(id) WITH_TOOLS(QUESTION "," CALLS("", CALL(id, ARGUMENTS)) "," RESULT(id))

typedef struct {
    const Tokenizer *tokenizer;
    Chat *chat;
    ByteBuffer text; /* the newest rendering; empty if the template failed */
    Tape pieces;     /* what the parser made of it, joined */
} Prober;

static bool render(Prober *prober, const char *request) {
    Conversation conversation = {.is_probe = true};
    Error ignored;
    prober->text.size = 0;
    bool ok = conversation_read(span_of(request), &conversation, &ignored) &&
              chat_render_conversation(prober->chat, &conversation, &prober->text, &ignored);
    conversation_free(&conversation);
    prober->text.size = ok ? prober->text.size : 0;
    return ok;
}

static bool has(const Prober *prober, const char *words) {
    return characters_find(buffer_span(&prober->text), span_of(words), 0) != SIZE_MAX;
}

static bool shows(Prober *prober, const char *request, const char *words) {
    return render(prober, request) && has(prober, words);
}

static bool is_token(const Tokenizer *tokenizer, const char *mark) {
    TokenIds ids;
    Error ignored;
    bool is_one = tokenizer_encode(tokenizer, mark, strlen(mark), ENCODE_BARE, &ids, &ignored) &&
                  ids.count == 1 && tokenizer_token_bytes(tokenizer, ids.ids[0]).size == strlen(mark);
    free(ids.ids);
    return is_one;
}

/* ---- Calls ---- */

/* Models write JSON with more or less white space. */
static void join_piece(void *context, const AnswerPiece *piece) {
    for (size_t i = 0; i < piece->text.size; i++)
        if (!pattern_is_blank(piece->text.data[i]))
            tape_put_byte(context, piece->text.data[i]);
}

static bool starts_with_call(Prober *prober, const Turn *turn, Span text) {
    MatchCursor cursor = {.text = text};
    if (pattern_match(&cursor, turn->syntax->calls.openings[0].pattern, GAPS_NARROW, "") != MATCH_YES)
        return false;
    Sorter sorter;
    Error ignored;
    tape_clear(&prober->pieces);
    sorter_begin(&sorter, turn, 0, (PieceSink){join_piece, &prober->pieces});
    bool ok = sorter_take(&sorter, text, &ignored) && sorter.calls > 0;
    sorter_free(&sorter);
    return ok &&
           span_starts_with(tape_span(&prober->pieces), span_of(TOOL_NAME "{\"city\":\"Lodz\",\"days\":7}"));
}

typedef enum { FIT_NONE, FIT_PARSES, FIT_EXACT } FormatFit;

/* Rows that differ only in their white space parse the same text. The one that also writes it fits better. */
static FormatFit fit_rendering(Prober *prober, const Syntax *syntax) {
    Tool tool = {.name = span_of(TOOL_NAME)};
    Turn turn = {.syntax = syntax, .mode = CALLS_AUTO, .tools = {&tool, 1}};
    Tape coded = {0};
    syntax_encode(syntax, buffer_span(&prober->text), &coded);
    Span text = tape_span(&coded);
    bool parses = false;
    for (size_t at = 0; !parses && at < text.size; at++)
        parses = starts_with_call(prober, &turn, span_from(text, at));
    free(coded.bytes.data);
    if (!parses)
        return FIT_NONE;
    json_t *calls = json_loads("[" FIRST_CALL "]", 0, NULL);
    ByteBuffer written = {0};
    Error ignored;
    bool is_exact = calls && write_calls(syntax, calls, &written, &ignored) && has(prober, written.data);
    json_decref(calls);
    free(written.data);
    return is_exact ? FIT_EXACT : FIT_PARSES;
}

static const CallFormat *find_by_rendering(Prober *prober) {
    const CallFormat *best = NULL;
    FormatFit best_fit = FIT_NONE;
    for (const CallFormat *format = CALL_FORMATS; format->name; format++) {
        Syntax syntax;
        Error ignored;
        FormatFit fit = syntax_make(prober->tokenizer, format, NULL, &syntax, &ignored)
                            ? fit_rendering(prober, &syntax)
                            : FIT_NONE;
        syntax_free(&syntax);
        best = fit > best_fit ? format : best;
        best_fit = MAX(fit, best_fit);
    }
    return best;
}

static const CallFormat *find_by_hint(const Prober *prober) {
    for (const CallFormat *format = CALL_FORMATS; format->name; format++)
        if (format->hint && chat_mentions(prober->chat, format->hint))
            return format;
    for (const CallFormat *format = CALL_FORMATS; format->name; format++)
        if (format->hint && is_token(prober->tokenizer, format->hint))
            return format;
    return NULL;
}

/* Leaves the rendering of a past call, and gives the row that parses it. Some templates write the tool's name
 * only as part of the call's id. */
static const CallFormat *render_call(Prober *prober) {
    static const char *const REQUESTS[] = {ONE_CALL("functions." TOOL_NAME ":0"), ONE_CALL("probe0001")};
    const CallFormat *format = NULL;
    for (size_t i = 0; !format && i < COUNT_OF(REQUESTS); i++)
        format = render(prober, REQUESTS[i]) ? find_by_rendering(prober) : NULL;
    return format;
}

/* A past call in a form that no row has makes the hints worthless. */
static const CallFormat *find_calls(Prober *prober, const char *name) {
    const CallFormat *format = render_call(prober);
    if (!format && !has(prober, "Lodz"))
        format = find_by_hint(prober);
    if (name)
        return format_find(name);
    return format ? format : format_find(FORMAT_GENERIC);
}

/* ---- Thoughts ---- */

/* Other families have a token that is spelled as the end of a message, so messages go by their header. */
static const ThoughtFormat *find_thoughts(const Prober *prober) {
    for (const ThoughtFormat *format = THOUGHT_FORMATS; format->open; format++)
        if (format->resume
                ? chat_mentions(prober->chat, "<|channel|>")
                : chat_mentions(prober->chat, format->open) || chat_mentions(prober->chat, format->close))
            return format;
    for (const ThoughtFormat *format = THOUGHT_FORMATS; format->open; format++)
        if (!format->resume && is_token(prober->tokenizer, format->close))
            return format;
    return NULL;
}

/* ---- The dialect ---- */

/* The generic format has no part in the template's own way with tools, if it has one. */
static void probe_tools(Prober *prober, const Syntax *syntax, TemplateShows *out) {
    if (strcmp(syntax->calls.name, FORMAT_GENERIC) == 0)
        return;
    out->calls = fit_rendering(prober, syntax) != FIT_NONE;
    out->tools = shows(prober, WITH_TOOLS(QUESTION), "@tool");
    out->tools_in_system = shows(
        prober, "[{\"role\": \"system\", \"content\": \"Hi\", \"tools\": \"@tool\"}, " QUESTION "]", "@tool");
    out->parallel_calls = shows(prober,
                                WITH_TOOLS(QUESTION "," CALLS("", FIRST_CALL "," SECOND_CALL) "," RESULT(
                                    "probe0001") "," RESULT("probe0002")),
                                "@second");
    out->text_and_thought =
        render(prober, WITH_TOOLS(QUESTION "," CALLS("\"content\": \"Hi\", \"reasoning\": \"Hm\", ",
                                                     FIRST_CALL) "," RESULT("probe0001")));
}

static void probe_system(Prober *prober, TemplateShows *out) {
    out->system = shows(prober, "[" SAYS("system", "@first") "," QUESTION "]", "@first");
    out->later_system = shows(prober,
                              "[" SAYS("system", "@first") "," QUESTION "," SAYS("assistant", "Hi") "," SAYS(
                                  "system", "@later") "," QUESTION "]",
                              "@first") &&
                        has(prober, "@later");
}

static bool probe(Prober *prober, const char *name, Dialect *dialect, Error *err) {
    if (tokenizer_size(prober->tokenizer) == 0 || chat_digest(prober->chat) == 0)
        return syntax_make(prober->tokenizer, NULL, NULL, &dialect->syntax, err);
    const CallFormat *calls = find_calls(prober, name);
    if (!syntax_make(prober->tokenizer, calls, find_thoughts(prober), &dialect->syntax, err))
        return false;
    probe_tools(prober, &dialect->syntax, &dialect->shows);
    probe_system(prober, &dialect->shows);
    return true;
}

Dialect *dialect_create(const Tokenizer *tokenizer, Chat *chat, const char *format, Error *err) {
    if (format && !dialect_check_name(format, err))
        return NULL;
    Dialect *dialect = calloc(1, sizeof *dialect);
    if (!dialect) {
        error_no_memory(err);
        return NULL;
    }
    dialect->chat = chat;
    Prober prober = {.tokenizer = tokenizer, .chat = chat};
    bool ok = probe(&prober, format, dialect, err);
    free(prober.text.data);
    free(prober.pieces.bytes.data);
    if (ok)
        return dialect;
    dialect_free(dialect);
    return NULL;
}

void dialect_free(Dialect *dialect) {
    if (dialect)
        syntax_free(&dialect->syntax);
    free(dialect);
}

const char *dialect_name(const Dialect *dialect) {
    return dialect->syntax.calls.name;
}

ThoughtStyle dialect_thoughts(const Dialect *dialect) {
    return dialect->syntax.thoughts.style;
}
