/* Models are often shipped as one archive, which nothing here reads. */
#pragma once

#include "common/error.h"

/* Fails, and says how to unpack it, if `path` has an archive's name. */
bool archive_check_file(const char *path, Error *err);

/* The same for every file in a folder that has turned out to hold no model. */
bool archive_check_folder(const char *folder, Error *err);
