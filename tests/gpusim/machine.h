/* The simulated machine: what all processes under one gpusim share. It is a file in memory that the launcher
 * holds open, so nothing is left behind however the processes end. */
#pragma once

#include "common/base.h"

#include <stdatomic.h>

#define MACHINE_VARIABLE "GPUSIM_MACHINE" /* holds the file's path */

enum { MAX_GPUS = 16, MAX_PROCESSES = 256, MAX_CLIQUES = 4096, EXIT_DIAGNOSTIC = 86 };

/* The file is sparse. Span 0 holds the Machine, and span i the i-th clique of NCCL ranks. */
#define MACHINE_SPAN (32 * MIB)
#define MACHINE_FILE_SIZE ((MAX_CLIQUES + 1) * MACHINE_SPAN)

typedef enum { DEAD_PEER_STALLS, DEAD_PEER_FAILS } DeadPeer;

typedef enum { STALL_NEVER, STALL_ALWAYS, STALL_IN_GRAPHS, STALL_IN_TRANSFERS, STALL_IN_JOINING } Stall;

typedef struct {
    int gpus, multiprocessors, seed;
    int shared_kib;       /* that a block may ask for */
    uint64_t memory;      /* of each GPU */
    uint64_t nccl_memory; /* of a connection to one peer */
    DeadPeer dead_peer;
    bool load_all, skip_races;
    Stall stall;
    char calls[1024], counts[1024]; /* folders, or empty */
} MachineSettings;

typedef struct {
    MachineSettings settings;
    atomic_uint diagnostics;
    char first_diagnostic[2048];
    atomic_uint cliques;
    _Atomic uint64_t used[MAX_PROCESSES][MAX_GPUS]; /* bytes; a row counts while its process lives */
} Machine;

/* NULL outside gpusim. */
Machine *machine_find(void);

/* Maps a span for good. */
void *machine_map_span(unsigned index);

/* Takes a row of `used` for this process. Call it once, before the functions below. */
void machine_join(void);

/* Names this process. Another may get the same number once this one has ended. */
int machine_process(void);
bool machine_process_lives(int process);

uint64_t machine_free_memory(int gpu);

/* False if the GPU has no room. */
bool machine_take_memory(int gpu, uint64_t size);
void machine_return_memory(int gpu, uint64_t size);
