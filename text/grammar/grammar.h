/* The answers that a request allows, compiled from a description. A grammar knows bytes and token ids, and no
 * tokenizer: text/grammar/matcher.h follows one through a model's vocabulary.
 *
 * A description is a JSON object of one of these forms, where D is another description:
 *
 *     {"text": "yes"}                     those bytes, in whichever tokens. No special token matches them
 *     {"token": 128009}                   that special token
 *     {"regex": "[a-z]+"}                 text that matches as a whole
 *     {"schema": S}                       JSON that the JSON Schema S accepts. `true` is any JSON
 *     {"tagged": S, "string": TAGS, "other": TAGS, "types": {KEY: BITS}}
 *                                         the members of an object that S accepts, each written as
 *                                         TAGS[0] key TAGS[1] value TAGS[2]. TAGS is three lists of marks. A
 *                                         string is written raw, and any other value as JSON. Where the two
 *                                         TAGS open alike, a reader tells them apart by `types`: each key's
 *                                         bits of value_types.h, and all bits for any other key. Nothing is
 *                                         written that it would misread
 *     {"sequence": [D, ...]}
 *     {"any_of": [D, ...]}
 *     {"repeat": D, "min": 0, "max": 3}   `min` defaults to 0, and `max` to no limit
 *     {"until": [MARK, ...], "without": [MARK, ...]}
 *                                         anything, special tokens too, up to and including the first mark of
 *                                         `until`, in which no mark of `without` appears. Either list may be
 *                                         left out. With no `until` it may end anywhere
 *
 * A mark is a {"text": ...} or a {"token": ...}. Any description may have a "name", such as
 * "tools[3].function.parameters", by which errors inside it are placed.
 *
 * Compiling is bounded by counts and never by time, so every host accepts the same descriptions. A keyword or
 * a construct that cannot be enforced is an input error that names it. */
#pragma once

#include "text/buffer.h"

#define GRAMMAR_MAX_DESCRIPTION_BYTES (4 * MIB)

typedef struct Grammar Grammar;

/* Keeps nothing of `description`. One that allows no answer at all is an input error. Any thread may call
 * this, but a grammar and its matchers belong to one thread at a time. */
Grammar *grammar_compile(Span description, Error *err);

/* Whether a description compiles. Trials that share `*work`, which starts as 0, stop together when they have
 * taken what two grammars may, and from there on all fail. */
bool grammar_try(Span description, size_t *work);

/* It must have no matchers. Accepts NULL. */
void grammar_free(Grammar *grammar);

/* About the memory that it holds, which grows to a bound as its matchers work. */
size_t grammar_bytes(const Grammar *grammar);
