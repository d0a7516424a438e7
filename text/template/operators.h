/* Arithmetic and comparisons. */
#pragma once

#include "text/template/value.h"

/* Those that bind alike are side by side. */
typedef enum {
    OPERATION_EQUAL,
    OPERATION_UNEQUAL,
    OPERATION_LESS,
    OPERATION_AT_MOST,
    OPERATION_GREATER,
    OPERATION_AT_LEAST,
    OPERATION_IN,
    OPERATION_NOT_IN,
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_JOIN,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_FLOOR_DIVIDE,
    OPERATION_REMAINDER,
    OPERATION_POWER,
} Operation;

const char *operation_symbol(Operation operation);

bool operation_apply(Run *run, Operation operation, Value left, Value right, Value *out);
