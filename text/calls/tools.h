/* The tools that an answer may call, checked, with what the parser and the grammar need of each. */
#pragma once

#include "text/calls/calls.h"
#include "text/grammar/value_types.h"
#include "json/json.h"

typedef struct {
    Span name;
    size_t index; /* among the request's tools */
    bool is_strict;
    bool is_held;   /* the grammar has its schema, which the turn does not keep */
    json_t *schema; /* to which the grammar holds the arguments; NULL for any object */
    json_t *types;  /* maps the arguments' keys to their MAY_BE_ bits; NULL unless asked for */
} Tool;

/* Starts as {0}, and ends with tools_free, after a failure too. */
typedef struct {
    Tool *tools; /* the longest name first */
    size_t count;
    size_t bytes; /* about the memory that it holds without the schemas */
} ToolSet;

/* The object with the name of a tool or of a call: its "function", or else itself. */
json_t *tools_function(json_t *entry);

/* Checks all of `list`, and takes those that the wishes allow. */
bool tools_read(const json_t *list, const TurnWishes *wishes, bool needs_types, ToolSet *out, Error *err);

void tools_drop_schema(Tool *tool);

void tools_free(ToolSet *set);

/* What the tool's schema says of the argument `key`. */
unsigned tools_argument_types(const Tool *tool, Span key);
