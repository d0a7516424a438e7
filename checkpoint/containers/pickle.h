/* Python's binary pickles (protocols 2 to 5), read as inert data. Nothing is imported and nothing is called:
 * a global is its name, and a call is a record of what would have been called with what. */
#pragma once

#include "common/error.h"

#define PICKLE_MAX_BYTES (64 * MIB)
enum { PICKLE_MAX_OPCODES = 1 << 21 }; /* a tensor takes about 35 */

typedef enum {
    PICKLE_NONE,
    PICKLE_BOOLEAN,
    PICKLE_INTEGER,
    PICKLE_REAL,       /* integers past 64 bits too, as NaN */
    PICKLE_TEXT,       /* or bytes */
    PICKLE_LIST,       /* or a tuple, or a set */
    PICKLE_DICT,       /* its items are a key, a value, a key... */
    PICKLE_GLOBAL,     /* its items are the module and the name */
    PICKLE_PERSISTENT, /* its item is the id */
    PICKLE_CALL,       /* its items are as PICKLE_CALLEE and the rest say */
} PickleKind;

/* The items of a call. Those from PICKLE_CONTENTS on were added to its result, as to a list or a dict. */
enum { PICKLE_CALLEE, PICKLE_ARGUMENTS, PICKLE_STATE, PICKLE_CONTENTS };

/* Values may be shared, and may contain themselves. */
typedef struct PickleValue PickleValue;
struct PickleValue {
    PickleKind kind;
    bool visited;   /* false at first; for whoever walks the values */
    uint32_t count; /* of items, or of the text's bytes */
    uint32_t capacity;
    union {
        int64_t integer;
        double real;
        const char *text; /* inside the input, with no NUL after it */
        PickleValue **items;
    };
    PickleValue *older; /* in the order of creation */
};

typedef struct {
    PickleValue *root;
    PickleValue *newest;
    size_t size;  /* of the input that it took */
    bool ran_out; /* it failed because the input ended */
} Pickle;

/* Reads the pickle at the start of `data`, which must outlive it. Call pickle_free after a failure too. */
bool pickle_read(const char *data, size_t size, Pickle *out, Error *err);

void pickle_free(Pickle *pickle);

/* These accept NULL, and values of any kind. */
bool pickle_is(const PickleValue *value, PickleKind kind);
PickleValue *pickle_item(const PickleValue *value, size_t index); /* NULL if there is none */
bool pickle_is_text(const PickleValue *value, const char *text);
bool pickle_is_global(const PickleValue *value, const char *module, const char *name);
int64_t pickle_size(const PickleValue *value); /* negative unless it is an integer of 0 or more */
