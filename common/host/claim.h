/* Memory that ranks have planned on and not yet touched. A KV cache is taken page by page, so to the next
 * replica that starts on the host it still looks free.
 *
 * A claim is the name of an abstract socket. It leaves no file, ends with its process, and shows to every
 * user who shares the host's network and process namespaces. */
#pragma once

#include "common/base.h"

/* Makes known that this process will come to hold `bytes`, for as long as it lives. */
void claim_publish(uint64_t bytes);

typedef struct {
    int pid;
    uint64_t held, untaken; /* bytes */
} RankClaim;

/* Calls `visit` for each claim on this host. */
void claim_visit_all(void (*visit)(void *context, RankClaim claim), void *context);

typedef struct {
    uint64_t free, own, others; /* bytes; the last two are claimed and not yet taken */
    int largest_other;          /* a process id */
} Contest;

/* Whether other processes' claims leave too little for those of `own_pids`, in the host's memory or in this
 * cgroup's. Claims so small that they fit in what every plan spares do not count. */
bool claim_is_contested(const int *own_pids, int own_count, Contest *out);
