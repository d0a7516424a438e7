/* Notices a file that is rewritten, or has another put in its place, while a model is read from it. */
#pragma once

#include "common/volume.h"
#include "json/json.h"

/* Fails, naming `path`, unless the stamps are equal. It leaves `err` alone if they are. */
bool stamp_check(const char *path, Stamp first, Stamp now, Error *err);

/* The stamps that files had before they were first read. Starts as {0}. */
typedef struct {
    json_t *by_path; /* each is a string of a Stamp's bytes */
} Stamps;

/* Stamps the file, unless it has been stamped already. */
bool stamps_add(Stamps *stamps, const char *path, Error *err);

/* All 0 for a file that was never added. */
Stamp stamps_find(const Stamps *stamps, const char *path);

/* Fails if any of the files has changed. */
bool stamps_check(const Stamps *stamps, Error *err);

void stamps_free(Stamps *stamps);
