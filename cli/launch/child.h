/* A program run under a keeper (see keeper.h), whose output is passed on to stderr line by line. */
#pragma once

#include "cli/launch/words.h"

#include <sys/types.h>

typedef struct {
    char scratch[64]; /* a private folder that exists while the program runs */

    pid_t keeper; /* 0 while nothing runs */
    int lifeline, output;
    int status; /* of the last run, as keeper.h gives it */

    /* If set after child_init, it gets the lines that would go to stderr, and returns true to keep one. */
    bool (*hear)(void *context, const char *line);
    void *context;

    char line[16384];
    size_t line_size;
    bool in_banner;
    char held[4096]; /* Open MPI's banners, which are not passed on */
    bool explained;  /* the last line passed on was no warning, and came from llm-worker or llm-coordinator */
} Child;

/* Chooses `scratch`, which the command line may then mention. */
bool child_init(Child *child, Error *err);

/* The folder that holds every scratch folder. */
const char *child_scratch_parent(void);

/* `command` starts with a path. The program's environment lacks the variables that give settings. It may be
 * started again once it has ended. */
bool child_start(Child *child, const Words *command, int stop_signal, Error *err);

/* Passes on output without waiting. True once, when the program and all that it started have ended. */
bool child_poll(Child *child);

/* Sends the program a signal, if it is running. */
void child_signal(const Child *child, int number);

/* Asks for the end, which the keeper brings about within seconds; child_wait waits for it. Both accept a
 * child that is not running. */
void child_stop(Child *child);
void child_wait(Child *child);

void child_show_held(const Child *child);
