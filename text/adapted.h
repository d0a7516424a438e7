/* The text files of a model that may have an adapter. */
#pragma once

#include "text/files.h"

/* text_files_read, with the files of `adapter` where they count. That may be empty, for none. */
bool text_files_read_adapted(const char *model, const char *adapter, TextFiles *out, Error *err);
