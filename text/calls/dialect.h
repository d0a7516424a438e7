/* The inside of a Dialect. */
#pragma once

#include "text/calls/syntax.h"

/* What the chat template shows, as found by rendering small conversations. */
typedef struct {
    bool tools;
    bool tools_in_system; /* as a string of JSON in the system message's "tools" */
    bool calls;           /* past ones, in the dialect's format */
    bool parallel_calls;
    bool text_and_thought; /* both, beside a call */
    bool system, later_system;
} TemplateShows;

struct Dialect {
    Chat *chat;
    Syntax syntax;
    TemplateShows shows;
};
