/* Compiles a request's grammar before it is queued, so that a bad one is refused at once. It remembers those
 * that were good, since an agent sends the same tools with every turn. Several threads may use it at once. */
#pragma once

#include "text/buffer.h"

#include <stdatomic.h>

enum { VETTING_REMEMBERED = 1024 };

/* Starts as {0}. */
typedef struct {
    atomic_uint_least64_t digests[VETTING_REMEMBERED];
} Vetting;

/* Fails as grammar_compile does. An empty description is good. */
bool vetting_check(Vetting *vetting, Span description, Error *err);
