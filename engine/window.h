/* A sequence's pages in the pool that layers with a window share. It holds those that its next token sees,
 * and gives up the others as it moves on.
 *
 * A page may be given up while a step in flight still reads it. Whoever takes it writes it in a later step,
 * and every stage runs the steps in order.
 *
 * The pool's prefix cache knows a page by the same name as the other layers' pool does. A prefix can be
 * skipped where that pool has all of it, and this one has its last window. */
#pragma once

#include "engine/pages.h"
#include "engine/request.h"

/* The most pages that a decoding sequence holds, for a window of so many positions. */
int window_span(int positions);

/* The pages with which one request runs at full speed, and those with which all do. */
int window_pages_for_one(const Limits *limits);
int window_pages_for_all(const Limits *limits);

typedef struct {
    int32_t number;
    Ticket ticket; /* if it was given up before it could be published */
} WindowPage;

typedef struct {
    Pages *pool;       /* NULL if the replica has none, and then nothing below may be called */
    int behind;        /* the pages before its own that a token may see */
    WindowPage *pages; /* by their place in the sequence. Its owner allocates and frees them */
    int first, end;    /* the places of those that it holds */
    int shared;        /* the pages that it skipped */
    int fork;          /* the pages that it has in common with an earlier sequence, skipped or not */
    int prompt;        /* the pages that its prompt fills */
} Window;

/* Starts a window that holds nothing after `shared` pages. Both pools must let it skip those. */
void window_share(Window *window, const Pages *full, Prefix root, const int32_t *tokens, int shared,
                  int fork);

/* The position before which it could compute if it took all the pages that are available. */
int window_reach(const Window *window);

/* Takes pages for the positions before `end`, which is within its reach. */
void window_extend(Window *window, int end);

/* Gives up the pages that no token sees from `position` on. Those from the place `unpublished` on are set
 * aside, so that window_publish may still find them. */
void window_advance(Window *window, int position, int unpublished);

/* Caches the page at a place as the one that continues `before`, unless its room has been taken. */
void window_publish(Window *window, int place, Prefix before, const int32_t *tokens);

/* Gives up the pages that only the positions from `end` on need. */
void window_retreat(Window *window, int end);

void window_release(Window *window);
