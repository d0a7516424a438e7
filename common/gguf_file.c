#include "common/gguf_file.h"

#include "common/volume.h"

#include <fnmatch.h>
#include <string.h>

bool file_is_gguf(const char *path) {
    if (fnmatch("*.gguf", path, 0) == 0)
        return true;
    char start[sizeof GGUF_MAGIC] = "";
    OpenFile file;
    Error ignored;
    bool has_magic = volume_open(path, &file, &ignored) &&
                     volume_read(&file, 0, sizeof start - 1, start, &ignored) &&
                     strcmp(start, GGUF_MAGIC) == 0;
    volume_close(&file);
    return has_magic;
}
