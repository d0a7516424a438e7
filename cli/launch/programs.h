/* Finds the programs that a cluster is made of. */
#pragma once

#include "common/file.h"

typedef struct {
    Path coordinator, worker; /* beside llm-cluster */
    Path mpirun;
} Programs;

/* The mpirun is the first of these: one beside llm-cluster, as in the bundle; that of the MPI that we were
 * built with, if it lies outside /usr/bin; and the first on PATH that is not another MPI's. */
bool programs_find(Programs *out, Error *err);
