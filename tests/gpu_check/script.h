/* The parts that are written in Python. Their files lie in share/llm-cluster/gpu-check/. */
#pragma once

#include "tests/gpu_check/children.h"

typedef struct {
    const char *name;     /* of the part. Its file is NAME_part.py */
    const char *python;   /* a path, or a name on PATH */
    const char *output;   /* the file of results, or NULL */
    const char *programs; /* the folder of llm-cluster, or NULL to look for it */
    int gpus;
} Script;

/* Becomes the script, and hands it the agenda. It returns only if there is no Python to run it. */
Outcome script_run(const Script *script);
