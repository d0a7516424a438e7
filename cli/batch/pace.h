/* How many of a batch's requests may be with the server at once: enough to keep its replicas busy, and few
 * enough to leave other clients room under its limits. */
#pragma once

#include "client/llmclient.h"

enum { PACE_MOST = 1024 };

typedef struct {
    size_t window;
    bool is_alone;      /* at the last review the server had no request at all */
    double next_review; /* on clock_seconds */
} BatchPace;

/* Each model has its own limits. `ours` of the requests that `status` counts are the batch's own. */
void pace_review(BatchPace *pace, const LlmStatus *status, const char *served_name, size_t ours);

/* The server had no room for one, beside `ours`. No more go until the next review. */
void pace_back_off(BatchPace *pace, size_t ours);

/* Whether a failure only says that the server has no room just now. */
bool pace_is_refusal(const char *message);
