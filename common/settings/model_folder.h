/* Finds the folder or the file that --model means. Never downloads. */
#pragma once

#include "common/file.h"

/* `model` is a folder, a GGUF file, or a name such as "org/name" whose main revision is in the local Hugging
 * Face cache. A folder of that name wins. `out` is absolute; what the folder holds is not checked. */
bool model_folder_find(const char *model, Path *out, Error *err);

#define MAIN_REVISION "main"

/* The same, but takes from the cache the branch, tag or commit that `revision` names. */
bool model_folder_find_revision(const char *model, const char *revision, Path *out, Error *err);
