/* The inside of a Turn, which the grammar's description and the parser both follow. */
#pragma once

#include "text/calls/syntax.h"

/* Where the prompt leaves the model. */
typedef enum {
    STARTS_FRESH,
    STARTS_IN_THOUGHT,
    STARTS_IN_TEXT, /* inside a message that it goes on with */
} TurnStart;

struct Turn {
    const Syntax *syntax;
    CallMode mode; /* CALLS_NONE only where that is enforced */
    ToolSet tools;
    TurnStart start;
    bool may_think; /* the grammar lets a fresh answer open a thought */
    bool is_serial, is_constrained, separates_thoughts, keeps_special;
    size_t earlier_calls;
    int32_t last_word; /* the prompt's last token with text, or -1 */
    ByteBuffer grammar;
};

static inline bool turn_has_calls(const Turn *turn) {
    return turn->mode == CALLS_AUTO || turn->mode == CALLS_REQUIRED;
}
