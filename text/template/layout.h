/* One value laid out in a field, for Python's two ways to format: `%` and str.format. */
#pragma once

#include "text/template/value.h"

enum { LAYOUT_MAX_WIDTH = 1000000, LAYOUT_MAX_DECIMALS = 1000 };

/* The options of Python's format specification. A character that is not given is 0. */
typedef struct {
    Span fill;     /* one character */
    char align;    /* one of < > ^ = */
    char sign;     /* one of + - and space */
    char grouping; /* , or _ */
    char type;
    bool is_alternate, drops_sign_of_zero;
    int64_t width, precision; /* the precision is -1 where it is not given */
} FieldLayout;

#define LAYOUT_PLAIN ((FieldLayout){.fill = {" ", 1}, .precision = -1})

/* Each appends to the text `out`. An integer's precision is its least number of digits. */
bool layout_text(Run *run, Span text, const FieldLayout *layout, Value *out);
bool layout_character(Run *run, int64_t code, const FieldLayout *layout, Value *out);
bool layout_integer(Run *run, int64_t integer, const FieldLayout *layout, Value *out);
bool layout_real(Run *run, double real, const FieldLayout *layout, Value *out);

/* Takes the first byte of `rest` and gives it, if it is one of `choices`; else gives 0. */
char layout_take(Span *rest, const char *choices);

/* Takes a width or a precision from the start of `rest`. Leaves `*out` as it is where there is no digit. */
bool layout_take_size(Run *run, Span *rest, int64_t *out);

bool layout_check_size(Run *run, int64_t size);
