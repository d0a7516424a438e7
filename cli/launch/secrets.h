/* The keys of the programs that llm-cluster starts. They are made afresh for each cluster, and reach no file
 * or command line. */
#pragma once

#include "common/settings/settings.h"
#include "proto/keys.h"

/* Texts as in proto/keys.h, each empty where no key is needed. */
typedef struct {
    char coordinator[256], worker[256], client[256];
} Secrets;

/* Makes a worker's and a client's key, and the lines that admit them. With no --key-file there are none,
 * unless there is a --replica-address. */
bool secrets_make(const Settings *coordinator_settings, Secrets *out, Error *err);
