/* Answers the bodies of OpenAI's API that come over ZeroMQ, as a batch's do. They are read and worded by the
 * code that serves HTTP, so the two cannot differ, and they need no HTTP port. */
#pragma once

#include "coordinator/access_log.h"
#include "coordinator/lanes.h"
#include "coordinator/router.h"

typedef struct Post Post;

typedef struct {
    Router *router;
    WorkLanes *lanes;    /* for large bodies; NULL until the first */
    size_t unread_bytes; /* of the bodies on those */
    TAILQ_HEAD(, Post) changed;
} Posts;

void posts_init(Posts *posts, Router *router);

/* No post may be left. */
void posts_close(Posts *posts);

/* Delivers nothing yet. Its one event is a Done with a status and the reply's body, a refusal's too. */
Post *posts_start(Posts *posts, const Wire__Post *message, JobSink sink, Error *err);

/* Delivers its event at once. Not from inside the router. */
void posts_cancel(Post *post);

/* For a sink that has its event: gives the entry its tally, and the outcome of one that has no answer. */
void posts_describe(const Post *post, AccessEntry *entry);

/* Call it by posts_deadline, on clock_seconds, and router_advance after it. */
void posts_advance(Posts *posts);
double posts_deadline(const Posts *posts);

/* Whether none is owed a reply but those whose jobs the router has. */
bool posts_are_idle(const Posts *posts);
