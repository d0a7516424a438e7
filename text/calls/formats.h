/* The table of formats: how each family of models writes its calls, and how it marks its thoughts. Every
 * string but a name, a hint or a role is a pattern (text/calls/pattern.h). */
#pragma once

#include "text/calls/calls.h"

typedef enum {
    OPENS_ANYWHERE,
    OPENS_LINE,   /* at the start of a line, or of the answer */
    OPENS_ANSWER, /* before any text of the answer */
} OpeningPlace;

/* What ends the prose and begins the calls. Its gaps are narrow. */
typedef struct {
    const char *pattern;
    OpeningPlace place;
} CallOpening;

/* One way to write a call: `head`, the arguments, `late`. One of the two has the name. */
typedef struct {
    const char *head, *late;
    bool lacks_arguments;
} CallShape;

typedef enum {
    ARGUMENTS_JSON,
    ARGUMENTS_TAGGED,
    ARGUMENTS_BRACED, /* as JSON, but with bare keys, and raw strings between two of `quote` */
} ArgumentStyle;

/* Tagged arguments are (`open` key `string` value `close`)* `end`. */
typedef struct {
    const char *open, *string, *close, *end;
    const char *other;   /* stands for `string` before JSON; NULL where only the schema tells them apart */
    const char *mistake; /* what a model may write in the place of `end`, and must not; or NULL */
    bool pads;           /* a value has a newline on each side, which is not its own */
} ArgumentTags;

typedef enum {
    IDS_FREE,
    IDS_NINE,     /* nine letters and digits */
    IDS_NUMBERED, /* functions.NAME:N, for the conversation's Nth call */
} IdStyle;

enum { FORMAT_MAX_OPENINGS = 4, FORMAT_MAX_SHAPES = 3 };

/* The calls of an answer are: an opening, a call, `tail`, (`again`, a call, `tail`)*, `close`. */
typedef struct {
    const char *name;
    /* The first of each is the one that the family's template writes. */
    CallOpening openings[FORMAT_MAX_OPENINGS];
    CallShape shapes[FORMAT_MAX_SHAPES];
    const char *tail, *close; /* NULL stands for nothing */
    const char *again;        /* NULL where an answer has only one call */
    IdStyle ids;
    ArgumentStyle arguments;
    ArgumentTags tags;
    const char *quote;
    const char *hint;        /* tells the format where the template writes no past call; or NULL */
    const char *result_role; /* of a tool's result in such a template; NULL for a user's turn */
} CallFormat;

typedef struct {
    ThoughtStyle style;
    const char *open, *close;
    /* These are NULL but where an answer is several messages. Each of those ends with `close`, and the next
     * begins with `resume`. */
    const char *resume;
    const char *header;        /* of any message that is neither a thought nor a call */
    const char *aside, *final; /* the two such headers that a grammar allows */
} ThoughtFormat;

/* Each list ends with a row of zeros. */
extern const CallFormat CALL_FORMATS[];
extern const ThoughtFormat THOUGHT_FORMATS[];

/* The row for a model with no format of its own. */
#define FORMAT_GENERIC "generic"

/* NULL if there is none. */
const CallFormat *format_find(const char *name);

/* Appends the id of the conversation's call number `number`. `key` makes it differ from others. */
bool format_write_id(IdStyle style, Span name, size_t number, uint64_t key, ByteBuffer *out, Error *err);
