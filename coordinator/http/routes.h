/* The paths that are served, and the pages that need no replica's work. */
#pragma once

#include "coordinator/http/query.h"
#include "coordinator/http/ui/history.h"
#include "coordinator/router.h"

enum { ROUTE_COUNT = 24, ROUTE_MAX_STATUSES = 12 };

typedef struct {
    unsigned status;
    uint64_t count;
} ReplyCount;

/* What /metrics adds to the router's figures. */
typedef struct {
    ReplyCount replies[ROUTE_COUNT][ROUTE_MAX_STATUSES];
    uint64_t disconnects, slow_readers;
    int connections;
    size_t held_bytes;
} HttpFigures;

/* What a page is made from. */
typedef struct {
    Router *router;
    HttpFigures figures;
    LoadHistory history;
    long long started; /* seconds since 1970 */
    const char *path;  /* of the page that is being made */
} HttpSite;

typedef struct {
    const char *method, *path; /* a path that ends in * takes any ending */
    bool needs_key;
    bool is_polled; /* so the access log has only its refusals */
    QueryKind kind;
    bool (*show)(const HttpSite *site, Writer *out, Problem *problem); /* NULL where it takes a query */
    const char *content_type;                                          /* NULL for JSON */
    const char *policy; /* a Content-Security-Policy, for what a browser runs; or NULL */
} Route;

/* On failure `*out` is a route that stands for all others in the figures. */
bool route_find(const char *method, const char *path, const Route **out, Problem *problem);

/* The form of a path's errors, until its body says more. */
Api route_api(const char *path);

/* The methods that a path takes, as the header Allow lists them. */
const char *route_methods(const char *path);

/* The version that stands for the model which a request means by `name`. */
const Pool *route_find_pool(const HttpSite *site, const char *name, Problem *problem);

void route_count_reply(HttpSite *site, const Route *route, unsigned status);
