/* A parsed template. Each kind of node says which fields it uses; a list is chained through `next`. */
#pragma once

#include "text/template/operators.h"

typedef enum {
    /* Expressions */
    NODE_CONSTANT,    /* constant */
    NODE_NAME,        /* name */
    NODE_LIST,        /* [items] */
    NODE_TUPLE,       /* (items) */
    NODE_MAP,         /* {items}, keys and values by turns */
    NODE_NOT,         /* not left */
    NODE_AND,         /* left and right */
    NODE_OR,          /* left or right */
    NODE_BINARY,      /* left operation right */
    NODE_CONDITIONAL, /* left if condition else right; `right` may be NULL */
    NODE_ATTRIBUTE,   /* left.name */
    NODE_ITEM,        /* left[right] */
    NODE_SLICE,       /* left[items], with three items */
    NODE_CALL,        /* left(items) */
    NODE_FILTER,      /* left | name(items) */
    NODE_TEST,        /* left is name(items) */
    NODE_CAPTURE,     /* the text that `body` writes */

    /* Statements */
    NODE_OUTPUT, /* {{ left }}, or plain text */
    NODE_IF,     /* if condition: body, else: otherwise */
    NODE_FOR,    /* for left in right if condition: body, else: otherwise */
    NODE_SET,    /* set left = right */
    NODE_MACRO,  /* macro name(items): body. The items are names, and each one's `right` is its default */
    NODE_BREAK,
    NODE_CONTINUE,
} NodeKind;

typedef struct Node {
    NodeKind kind;
    int line;
    Span name;
    Span keyword; /* of an argument that is given as keyword=value; else empty */
    Value constant;
    Operation operation;
    struct Node *left, *right, *condition, *items, *body, *otherwise, *next;
} Node;
