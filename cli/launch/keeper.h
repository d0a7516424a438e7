/* A keeper is the small process between llm-cluster and each program that it starts. It outlives a killed
 * llm-cluster just long enough to stop the program, end whatever that left running and remove its files.
 *
 *     llm-cluster --keep SCRATCH STOP_SIGNAL PROGRAM [ARGUMENT]...
 *
 * It makes the folder SCRATCH and runs PROGRAM, with that as TMPDIR, until that ends or its own stdin closes.
 * Each byte on its stdin is a signal to send the program.
 * It exits with the program's status, or with 128 plus the signal that ended it. */
#pragma once

#define KEEPER_FLAG "--keep"

enum { KEEPER_CANNOT_RUN = 126, KEEPER_SIGNAL_BASE = 128 };

/* `argv` starts at SCRATCH. */
int keeper_main(int argc, char **argv);

void keeper_remove_scratch(const char *scratch);
