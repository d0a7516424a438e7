#include "cli/batch/pace.h"

#include "common/clock.h"
#include "proto/wire.h"

#include <string.h>

#define REVIEW_SECONDS 0.25

static int count_waiting(const LlmStatus *status, const char *served_name) {
    for (int i = 0; i < status->model_count; i++)
        if (strcmp(status->models[i]->name, served_name) == 0)
            return status->models[i]->waiting_requests;
    return status->waiting_requests;
}

void pace_review(BatchPace *pace, const LlmStatus *status, const char *served_name, size_t ours) {
    int64_t places = 0, requests = count_waiting(status, served_name);
    bool is_idle = status->waiting_requests == 0;
    for (int i = 0; i < status->replica_count; i++) {
        const LlmReplica *replica = status->replicas[i];
        is_idle &= replica->active_requests == 0;
        if (strcmp(replica->served_name, served_name) != 0)
            continue;
        requests += replica->active_requests;
        if (replica->state == LLM_REPLICA_READY && !replica->is_retiring)
            places += replica->max_requests;
    }
    /* A coordinator of version 0.1 does not tell its limits, so only its refusals slow the batch. */
    int64_t share = status->max_queue ? places + status->max_queue / 2 : INT32_MAX;
    if (status->max_concurrent_requests)
        share = MIN(share, (int64_t)status->max_concurrent_requests * 3 / 4);
    int64_t others = MAX(requests - (int64_t)ours, 0);
    /* However busy the others are, the batch gets its turns. */
    int64_t window = MAX(share - others, 1);
    *pace = (BatchPace){.window = (size_t)MIN(window, PACE_MOST),
                        .is_alone = is_idle,
                        .next_review = clock_seconds() + REVIEW_SECONDS};
}

void pace_back_off(BatchPace *pace, size_t ours) {
    pace->window = MIN(pace->window, ours);
}

bool pace_is_refusal(const char *message) {
    return strncmp(message, WIRE_QUEUE_IS_FULL, strlen(WIRE_QUEUE_IS_FULL)) == 0;
}
