#include "text/calls/formats.h"

#include "common/random.h"
#include "text/quote.h"

#include <stdio.h>

/* clang-format off */

/* The members of a JSON object that is a call, after `start`. Models put them in either order. */
#define OBJECT_SHAPES(start)                                          \
    {{start "~\"name\": \"$\", \"arguments\": "},                     \
     {start "~\"arguments\": ", .late = ", \"name\": \"$\""},         \
     {start "~\"name\": \"$\"", .lacks_arguments = true}}

#define DSML_FORMAT(block)                                                                             \
    .openings = {{"<｜DSML｜" block ">"}},                                                             \
    .shapes = {{"\n<｜DSML｜invoke+name=\"$\">\n"}}, .again = "", .close = "\n</｜DSML｜" block ">",   \
    .arguments = ARGUMENTS_TAGGED,                                                                     \
    .tags = {"<｜DSML｜parameter+name=\"", "\"+string=\"true\">", "</｜DSML｜parameter>\n",            \
             "</｜DSML｜invoke>", .other = "\"+string=\"false\">"}

const CallFormat CALL_FORMATS[] = {
    {"hermes",
     .openings = {{"<tool_call>\n{"}},
     .shapes = OBJECT_SHAPES(""), .tail = "~}\n</tool_call>", .again = "\n<tool_call>\n{",
     .hint = "<tool_call>"},
    {"llama3",
     .openings = {{"{~\"name\"", OPENS_ANSWER}, {"{~\"type\": \"function\", \"name\"", OPENS_ANSWER},
                  {"<|python_tag|>{(?\"type\": \"function\", )\"name\""}},
     .shapes = {{": \"$\", \"parameters\": "}}, .tail = "~}"},
    {"mistral-nemo",
     .openings = {{"[TOOL_CALLS]~["}},
     .shapes = OBJECT_SHAPES("~{"), .tail = "(?, \"id\": \"#\")~}", .again = "~, ", .close = "~]",
     .ids = IDS_NINE, .hint = "[TOOL_CALLS]"},
    {"mistral",
     .openings = {{"[TOOL_CALLS]"}},
     .shapes = {{"$(?[CALL_ID]#)[ARGS]~"}}, .again = "~[TOOL_CALLS]",
     .ids = IDS_NINE},
    {"qwen3-coder",
     .openings = {{"<tool_call>\n<function="}, {"<function=", OPENS_LINE}},
     .shapes = {{"$>\n"}}, .tail = "(\n</tool_call>)", .again = "\n(<tool_call>\n)<function=",
     .arguments = ARGUMENTS_TAGGED,
     .tags = {"<parameter=", ">", "</parameter>\n", "</function>", .mistake = "</tool_call>", .pads = true}},
    {"nemotron",
     .openings = {{"<TOOLCALL>~["}},
     .shapes = OBJECT_SHAPES("~{"), .tail = "~}", .again = "~, ", .close = "~]~</TOOLCALL>",
     .hint = "<TOOLCALL>"},
    {"glm-4.5",
     .openings = {{"<tool_call>"}},
     .shapes = {{"$\n"}}, .again = "\n<tool_call>",
     .arguments = ARGUMENTS_TAGGED,
     .tags = {"<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n", "</tool_call>"}},
    {"glm-4.7",
     .openings = {{"<tool_call>"}},
     .shapes = {{"$~"}}, .again = "~<tool_call>",
     .arguments = ARGUMENTS_TAGGED,
     .tags = {"<arg_key>", "</arg_key>~<arg_value>", "</arg_value>~", "</tool_call>"}},
    {"deepseek-v3",
     .openings = {{"<｜tool▁calls▁begin｜>"}},
     .shapes = {{"~<｜tool▁call▁begin｜>function<｜tool▁sep｜>$\n```json\n"}},
     .tail = "\n```~<｜tool▁call▁end｜>", .again = "\n", .close = "~<｜tool▁calls▁end｜>"},
    {"deepseek-v3.1",
     .openings = {{"<｜tool▁calls▁begin｜>"}},
     .shapes = {{"~<｜tool▁call▁begin｜>$<｜tool▁sep｜>~"}},
     .tail = "~<｜tool▁call▁end｜>", .again = "", .close = "~<｜tool▁calls▁end｜>"},
    {"deepseek-v3.2", DSML_FORMAT("function_calls")},
    {"deepseek-v4", DSML_FORMAT("tool_calls")},
    {"kimi-k2",
     .openings = {{"<|tool_calls_section_begin|>"}},
     .shapes = {{"~<|tool_call_begin|>~functions.$:#~<|tool_call_argument_begin|>~"}},
     .tail = "~<|tool_call_end|>", .again = "", .close = "~<|tool_calls_section_end|>",
     .ids = IDS_NUMBERED, .hint = "<|tool_calls_section_begin|>"},
    {"gpt-oss",
     .openings = {{"to=functions.", OPENS_ANSWER}, {"<|channel|>commentary+to=functions.", OPENS_ANSWER}},
     .shapes = {{"$(<|channel|>commentary)(+json)(?~<|constrain|>json)<|message|>~"}}, .tail = "(<|call|>)"},
    {"minimax-m2",
     .openings = {{"<minimax:tool_call>\n<invoke+name=\""}},
     .shapes = {{"$\">\n"}}, .again = "\n<invoke+name=\"", .close = "\n</minimax:tool_call>",
     .arguments = ARGUMENTS_TAGGED,
     .tags = {"<parameter+name=\"", "\">", "</parameter>\n", "</invoke>", .mistake = "</minimax:tool_call>"}},
    {"gemma4",
     .openings = {{"<|tool_call>call:"}},
     .shapes = {{"$"}}, .tail = "<tool_call|>", .again = "~<|tool_call>call:",
     .arguments = ARGUMENTS_BRACED, .quote = "<|\"|>"},
    {"functiongemma",
     .openings = {{"<start_function_call>call:"}},
     .shapes = {{"$"}}, .tail = "<end_function_call>", .again = "~<start_function_call>call:",
     .arguments = ARGUMENTS_BRACED, .quote = "<escape>"},
    {"phi4-mini",
     .openings = {{"<|tool_call|>~["}, {"functools["}},
     .shapes = OBJECT_SHAPES("~{"), .tail = "~}", .again = "~, ", .close = "~](~<|/tool_call|>)",
     .hint = "<|/tool|>", .result_role = "tool_response"},
    {"granite3",
     .openings = {{"<|tool_call|>~["}, {"<tool_call>~["}},
     .shapes = OBJECT_SHAPES("~{"), .tail = "~}", .again = "~, ", .close = "~]",
     .hint = "<|tool_call|>", .result_role = "tool_response"},
    {FORMAT_GENERIC,
     .openings = {{"<tool_call>\n{"}},
     .shapes = OBJECT_SHAPES(""), .tail = "~}\n</tool_call>", .again = "\n<tool_call>\n{"},
    {0},
};

const ThoughtFormat THOUGHT_FORMATS[] = {
    {THOUGHTS_OTHER, .open = "<|channel|>analysis*<|message|>", .close = "<|end|>",
     .resume = "<|start|>assistant",
     .header = "(to=*)<|channel|>*(<|constrain|>*)<|message|>",
     .aside = "<|channel|>commentary<|message|>",
     .final = "<|channel|>final(?+<|constrain|>json)<|message|>"},
    {THOUGHTS_OTHER, .open = "<|channel>thought", .close = "<channel|>"},
    {THOUGHTS_OTHER, .open = "[THINK]", .close = "[/THINK]"},
    {THOUGHTS_TAGGED, .open = "<think>", .close = "</think>"},
    {0},
};

/* clang-format on */

const CallFormat *format_find(const char *name) {
    for (const CallFormat *format = CALL_FORMATS; format->name; format++)
        if (strcmp(format->name, name) == 0)
            return format;
    return NULL;
}

bool dialect_check_name(const char *format, Error *err) {
    if (format_find(format))
        return true;
    char names[512];
    size_t size = 0;
    for (const CallFormat *row = CALL_FORMATS; row->name && size < sizeof names; row++)
        size += (size_t)snprintf(names + size, sizeof names - size, "%s%s", size ? ", " : "", row->name);
    return error_input(err, "there is no tool format %s. Use one of %s", span_quote(span_of(format)).text,
                       names);
}

bool format_write_id(IdStyle style, Span name, size_t number, uint64_t key, ByteBuffer *out, Error *err) {
    static const char LETTERS[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    char text[24];
    if (style == IDS_NUMBERED) {
        snprintf(text, sizeof text, ":%zu", number);
        return buffer_append(out, span_of("functions."), err) && buffer_append(out, name, err) &&
               buffer_append(out, span_of(text), err);
    }
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = LETTERS[random_mix(random_mix(key, number), i) % (sizeof LETTERS - 1)];
    return buffer_append(out, span_of(style == IDS_NINE ? "" : "call_"), err) &&
           buffer_append(out, (Span){text, style == IDS_NINE ? 9 : sizeof text}, err);
}
