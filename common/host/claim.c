#include "common/host/claim.h"

#include "common/host/host.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define NAME_START "llm-cluster-claim/" /* then the process id, a slash and the bytes */

enum { SMALL_SHARE = 20 }; /* a twentieth of what is free */

/* The socket never listens, and stays open. Without it a warning is lost, which is no reason to fail. */
void claim_publish(uint64_t bytes) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, NAME_START "%d/%" PRIu64,
                          getpid(), bytes);
    int holder = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    socklen_t size = (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)length;
    if (holder >= 0 && bind(holder, (struct sockaddr *)&address, size) != 0)
        close(holder);
}

typedef struct {
    Contest contest;
    uint64_t largest;
} Tally;

static void count_claim(Tally *tally, int pid, uint64_t untaken, bool is_own) {
    *(is_own ? &tally->contest.own : &tally->contest.others) += untaken;
    if (!is_own && untaken > tally->largest) {
        tally->largest = untaken;
        tally->contest.largest_other = pid;
    }
}

static bool is_short(const Contest *contest) {
    return contest->others > 0 && contest->own > contest->free / SMALL_SHARE &&
           contest->own + contest->others > contest->free;
}

static bool is_among(int pid, const int *pids, int count) {
    for (int i = 0; i < count; i++)
        if (pids[i] == pid)
            return true;
    return false;
}

void claim_visit_all(void (*visit)(void *context, RankClaim claim), void *context) {
    FILE *sockets = fopen("/proc/net/unix", "re");
    if (!sockets)
        return;
    for (char line[512]; fgets(line, sizeof line, sockets);) {
        char *name = strstr(line, " @" NAME_START), *end = NULL;
        int pid = name ? (int)strtol(name + strlen(" @" NAME_START), &end, 10) : 0;
        uint64_t held;
        if (pid <= 0 || *end != '/' || !host_process_memory("", pid, "llm-worker", &held))
            continue;
        uint64_t claimed = strtoull(end + 1, NULL, 10);
        visit(context, (RankClaim){pid, held, claimed - MIN(claimed, held)});
    }
    fclose(sockets);
}

typedef struct {
    const int *own_pids;
    int own_count;
    Tally host, cgroup;
} Census;

static void take_claim(void *context, RankClaim claim) {
    Census *census = context;
    bool is_own = is_among(claim.pid, census->own_pids, census->own_count);
    count_claim(&census->host, claim.pid, claim.untaken, is_own);
    if (host_shares_cgroups_with(claim.pid))
        count_claim(&census->cgroup, claim.pid, claim.untaken, is_own);
}

bool claim_is_contested(const int *own_pids, int own_count, Contest *out) {
    Census census = {.own_pids = own_pids,
                     .own_count = own_count,
                     .host.contest.free = host_available_memory(""),
                     .cgroup.contest.free = host_free_memory("")};
    claim_visit_all(take_claim, &census);
    *out = is_short(&census.cgroup.contest) ? census.cgroup.contest : census.host.contest;
    return is_short(out);
}
