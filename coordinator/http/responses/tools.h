/* The tools of /v1/responses. A model knows only plain functions, so a tool in a namespace gets one flat
 * name, and a custom tool, whose input is free text, becomes a function of one string. Its calls are then
 * turned back. */
#pragma once

#include "coordinator/http/transcript.h"

#define CUSTOM_TOOL_PARAMETER "input"

/* What the readers of a body's parts share. */
typedef struct {
    const Body *body;
    Query *query;
    Problem *problem;
    Transcript transcript;
    json_t *offered; /* a list of the body's tools that the model gets */
} ResponseReader;

/* Adds a list of tools, which may be NULL, to the transcript, and where they came from to the query's notes.
 */
bool responses_read_tools(ResponseReader *reader, const json_t *tools);

/* Call this once all tools are read. `choice` may be NULL. */
bool responses_read_tool_choice(ResponseReader *reader, const json_t *choice);

/* The name that the model knows a tool by. `group` is its namespace, or empty. */
void responses_flatten_name(Span group, Span name, Writer *out);

/* A tool as the client knows it. */
typedef struct {
    Span group, name;
    bool is_custom;
} ToolOrigin;

/* `flat` is followed by a NUL. A name that no tool has stands for a plain function. The result borrows from
 * both. */
ToolOrigin responses_find_origin(const QueryNotes *notes, Span flat);
