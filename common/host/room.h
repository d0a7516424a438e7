/* The room that MPI jobs need on a host besides memory: space in /dev/shm, and descriptors. Short of either,
 * Open MPI hangs, or fails in words that name neither. */
#pragma once

#include "common/error.h"

/* What one host runs. */
typedef struct {
    int mpi_major; /* Open MPI's version */
    int ranks;
    int launchers; /* the mpiruns that keep their files in /dev/shm too */
} SharedUse;

/* Open MPI's files there are sparse. Jobs start with the least, and large messages take them to the most. */
uint64_t room_least_shared_bytes(SharedUse use);
uint64_t room_most_shared_bytes(SharedUse use);

/* The folder that the environment gives ranks in place of /dev/shm, or NULL. */
const char *room_chosen_shared_folder(void);

/* UINT64_MAX if there is no such folder. */
uint64_t room_free_bytes(const char *folder);

/* Fails if `folder`, which is usually /dev/shm, has less than the least free. */
bool room_check_shared(const char *folder, SharedUse use, Error *err);

/* Raises the limit on descriptors, for this process and those that it starts, to well over `needed`. Fails,
 * naming that number, if the hard limit is below it. */
bool room_claim_descriptors(int needed, Error *err);

uint64_t room_most_descriptors(void);
