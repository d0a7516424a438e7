/* The hosts of a cluster, and which of them each replica gets. We read the hostfile ourselves, because mpirun
 * rejects a byte-order mark or CRLF and would put every replica on the same slots. */
#pragma once

#include "common/error.h"

enum { MAX_HOSTS = 1024, MAX_SLOTS = 4096 };

typedef struct {
    char name[256];
    int slots;
    int max_slots; /* 0: no limit */
    bool is_local;
} Host;

/* Each host appears once. This host comes first if it is there, as it does for mpirun. */
typedef struct {
    Host items[MAX_HOSTS];
    int count;
    int slots; /* of all hosts */
} Hosts;

/* `out` starts as {0} for these three. `text` is followed by a NUL, and is cut up; `name` is for messages. */
bool hosts_read(const char *path, Hosts *out, Error *err);
bool hosts_parse(Bytes text, const char *name, Hosts *out, Error *err);
void hosts_use_local(Hosts *out);

/* Ranks fill the slots in order, and start over when they run out. Returns how many of `ranks`, which are
 * numbered across all replicas, fall on the host at `index`. */
int hosts_count_ranks(const Hosts *hosts, int index, Range ranks);

/* The index of the first host that has any of `ranks`. */
int hosts_first_of(const Hosts *hosts, Range ranks);

/* A replica can leave GPUs to earlier ones only on its first host. So this fails if, once the slots have run
 * out, one would meet another on a later host. */
bool hosts_check_own_gpus(const Hosts *hosts, int ranks, int replicas, Error *err);

bool hosts_are_same(const Host *first, const Host *second);

bool hosts_are_local(const Hosts *hosts);

/* Like mpirun, this leaves domains out of the comparison. A name also ends at a space. */
bool hosts_names_match(const char *first, const char *second);

/* These two look the name up, which may take a while. `bits` is its IPv4 address, as in Interface. */
bool hosts_resolve(const char *name, uint32_t *bits);
bool hosts_name_leads_here(const char *name);
