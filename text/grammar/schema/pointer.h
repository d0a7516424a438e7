/* JSON pointers, as they stand in the fragment of a `$ref`. */
#pragma once

#include "text/buffer.h"
#include "json/json.h"

/* Undoes a fragment's percent escapes into `room`, which must be as large. */
Span pointer_decode(Span fragment, char *room);

/* What a decoded pointer names within `json`, or NULL. `room` is scratch, a byte larger than the pointer. */
const json_t *pointer_follow(const json_t *json, Span pointer, char *room);
