#include "common/gguf_file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

bool file_is_gguf(const char *path) {
    if (fnmatch("*.gguf", path, 0) == 0)
        return true;
    char start[sizeof GGUF_MAGIC] = "";
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return false;
    bool has_magic = pread(descriptor, start, sizeof start - 1, 0) > 0 && strcmp(start, GGUF_MAGIC) == 0;
    close(descriptor);
    return has_magic;
}
