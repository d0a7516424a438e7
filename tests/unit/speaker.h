/* A made-up model for the tests and the fuzzer of text/calls: a tokenizer with chosen marks, a template, and
 * its answers as the parser sorts them. Whatever is not meant to fail aborts. */
#pragma once

#include "text/calls/parser.h"
#include "text/tokenizer/stream.h"

/* `write` has a value of each kind that a tagged format must tell apart, and `now` has no arguments. */
#define SPEAKER_TOOLS(more)                                                                                  \
    "\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"write\", " more "\"parameters\": {"     \
    "\"type\": \"object\", \"required\": [\"text\"], \"additionalProperties\": false, \"properties\": {"     \
    "\"text\": {\"type\": \"string\"}, \"size\": {\"type\": \"integer\"}, \"rows\": {\"type\": \"array\"}, " \
    "\"note\": {\"type\": [\"string\", \"null\"]}, \"force\": {\"type\": \"boolean\"}, "                     \
    "\"place\": {\"anyOf\": [{\"$ref\": \"#/$defs/Place\"}, {\"type\": \"string\"}]}}, "                     \
    "\"$defs\": {\"Place\": {\"type\": \"object\"}}}}}, "                                                    \
    "{\"type\": \"function\", \"function\": {" more "\"name\": \"now\"}}]"
#define SPEAKER_HELLO "\"messages\": [{\"role\": \"user\", \"content\": \"Hello\"}]"
#define SPEAKER_REQUEST "{" SPEAKER_TOOLS("") ", " SPEAKER_HELLO "}"
#define SPEAKER_STRICT_REQUEST "{" SPEAKER_TOOLS("\"strict\": true, ") ", " SPEAKER_HELLO "}"

enum { SPEAKER_END = 0, SPEAKER_FAMILIES = 20 };

typedef enum { MARKS_SPECIAL, MARKS_ADDED, MARKS_PLAIN } MarkSpelling;

typedef struct {
    Tokenizer *tokenizer;
    Chat *chat;
    Dialect *dialect;
    char family[32]; /* the format that formats.txt names */
} Speaker;

/* `marks` has spaces between them. `format` is as for dialect_create. */
Speaker speaker_open(const char *template, const char *marks, MarkSpelling spelling, const char *format);

/* A family of fixtures/calls/formats.txt, which also knows <think>. */
Speaker speaker_open_family(size_t index, MarkSpelling spelling);
Speaker speaker_open_named(const char *family, MarkSpelling spelling);

void speaker_close(Speaker *speaker);

TokenIds speaker_encode(const Speaker *speaker, Span text);

Turn *speaker_turn(const Speaker *speaker, const TurnWishes *wishes);

typedef struct {
    uint64_t seed;    /* other than 0, it makes the stream's text come late and in other pieces */
    const char *stop; /* a stop string, or NULL */
    bool is_cut, keeps_special;
} Delivery;

/* Ends with heard_free. */
typedef struct {
    /* Each run of pieces of one kind, after «text», «thought», «call» or «arguments». */
    ByteBuffer pieces;
    ByteBuffer ids; /* each with a space after it */
    TurnSummary summary;
    size_t size_before_end; /* of `pieces`, when the last token had been pushed */
    PieceKind kind;
} Heard;

Heard speaker_hear(const Speaker *speaker, const Turn *turn, TokenIds answer, Delivery delivery);

/* The arguments of the call `index`, which `heard` owns. */
Span heard_arguments(const Heard *heard, int index);

void heard_free(Heard *heard);
