/* What a template computes with. Values behave as Python's do, never change (but for a namespace), and point
 * into the template, its variables or the run's arena. */
#pragma once

#include "text/template/characters.h"
#include "text/template/run.h"
#include "json/json.h"

typedef enum {
    VALUE_ABSENT,    /* an argument that was not given */
    VALUE_UNDEFINED, /* text: the name that was looked for */
    VALUE_NONE,
    VALUE_BOOL,      /* integer */
    VALUE_INT,       /* integer */
    VALUE_FLOAT,     /* real */
    VALUE_TEXT,      /* text, which is valid UTF-8 */
    VALUE_LIST,      /* items, count */
    VALUE_TUPLE,     /* the same */
    VALUE_VIEW,      /* the same: what range() and a mapping's methods give */
    VALUE_GENERATOR, /* the same: what filters such as `map` give. True even when empty */
    VALUE_MAP,       /* items, count: `count` pairs of a key and its value */
    VALUE_NAMESPACE, /* scope */
    VALUE_LOOP,      /* loop */
    VALUE_MACRO,     /* macro, and the scope that it was defined in */
    VALUE_BUILTIN,   /* builtin, and `self` for a method */
} ValueKind;

typedef struct Value Value;
typedef struct Scope Scope;

/* The unused end of a string's or a list's memory. The one value that ends at `begin` may grow into it, which
 * makes `all = all + more` in a loop take linear time. */
typedef struct {
    char *begin;
    size_t size;
} Spare;

struct Value {
    ValueKind kind;
    bool is_markup; /* text from the filter `safe`, which escapes what is added to it */
    Spare *spare;   /* or NULL */
    union {
        int64_t integer;
        double real;
        Span text;
        struct {
            const Value *items;
            size_t count;
        };
        struct {
            const Value *list;
            size_t index;
        } loop;
        struct {
            Scope *scope;
            const struct Node *macro;
        };
        struct {
            const struct Builtin *builtin;
            const Value *self;
        };
    };
};

static inline Value value_undefined(Span name) {
    return (Value){.kind = VALUE_UNDEFINED, .text = name};
}

static inline Value value_none(void) {
    return (Value){.kind = VALUE_NONE};
}

static inline Value value_bool(bool truth) {
    return (Value){.kind = VALUE_BOOL, .integer = truth};
}

static inline Value value_int(int64_t integer) {
    return (Value){.kind = VALUE_INT, .integer = integer};
}

static inline Value value_float(double real) {
    return (Value){.kind = VALUE_FLOAT, .real = real};
}

static inline Value value_text(Span text) {
    return (Value){.kind = VALUE_TEXT, .text = text};
}

static inline bool value_is_whole(Value value) {
    return value.kind == VALUE_BOOL || value.kind == VALUE_INT;
}

static inline bool value_is_number(Value value) {
    return value_is_whole(value) || value.kind == VALUE_FLOAT;
}

static inline bool value_is_list(Value value) {
    return value.kind >= VALUE_LIST && value.kind <= VALUE_GENERATOR;
}

/* False for an argument that was left out or is none. */
static inline bool value_is_given(Value value) {
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

static inline double value_real(Value number) {
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

/* Stores a result, and is true. */
static inline bool value_give(Value *out, Value value) {
    *out = value;
    return true;
}

bool value_is_true(Value value);

/* For messages: "a string", or `the undefined "name"`. */
typedef struct {
    char text[128];
} ValueName;
ValueName value_describe(Value value);

/* Reads a decimal int or float. False where `text` is neither, or is an int past 64 bits. */
bool value_parse_number(Span text, Value *out);

/* Borrows the strings of `json`. */
bool value_from_json(Run *run, const json_t *json, Value *out);

/* Makes `*out` a list or map of `count` entries, and returns them for the caller to fill. */
Value *value_make(Run *run, ValueKind kind, size_t count, Value *out);

/* These grow a string, or a list or map, in amortized constant time. Other values keep their meaning. */
bool value_append_text(Run *run, Value *text, Span more);
bool value_append_items(Run *run, Value *list, const Value *more, size_t count);

static inline bool value_append(Run *run, Value *list, Value item) {
    return value_append_items(run, list, &item, 1);
}

/* What a loop over `value` visits, as a list. */
bool value_iterate(Run *run, Value value, Value *out);

bool value_equal(Run *run, Value left, Value right, bool *out);

/* `*out` is -1, 0 or 1, or 2 where a NaN leaves them unordered. */
bool value_compare(Run *run, Value left, Value right, int *out);

/* `*out` points at the value of `key`, or is NULL. */
bool map_find(Run *run, Value map, Value key, const Value **out);

/* Adds or replaces an entry, in a map that the caller is still building. */
bool map_put(Run *run, Value *map, Value key, Value value);

/* Names and their values: a block's variables, or a namespace. */
struct Scope {
    Scope *parent; /* or NULL */
    Value names;   /* a map */
};

Scope *scope_create(Run *run, Scope *parent);

/* Forgets the names, and keeps their memory for the next. */
void scope_clear(Scope *scope);

/* Those of a call. */
typedef struct {
    Value positional; /* a list */
    Value keywords;   /* a map */
} Arguments;
