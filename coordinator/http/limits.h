/* The HTTP server's fixed limits. docs/http.md states them. */
#pragma once

#include "common/base.h"

#define HTTP_MAX_BODY_BYTES (4 * MIB)
#define HTTP_MAX_DEPTH 64
#define HTTP_MAX_CONTAINERS 65536 /* lists and objects in a body; an empty one takes 100 times its text */

#define HTTP_MAX_CHOICES 128                    /* prompts times n */
#define HTTP_MAX_COPIED_PROMPT_BYTES (32 * MIB) /* their size times n */

#define HTTP_MAX_ANSWER_BYTES (64 * MIB) /* made and not yet sent */
#define HTTP_MAX_HELD_BYTES (512 * MIB)  /* of bodies and answers, over all connections */

/* A stream is ended once this much waits, and its client has taken nothing for this long. */
#define HTTP_MAX_UNREAD_BYTES MIB
#define HTTP_MAX_UNREAD_SECONDS 2

/* Longer than load balancers' usual 60 s, so that they never reuse a connection as we close it. */
#define HTTP_IDLE_SECONDS 75
