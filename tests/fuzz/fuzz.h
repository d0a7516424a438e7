/* What the libFuzzer targets share. */
#pragma once

#include "common/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever the bytes, a parser either takes them or calls them bad input, in words. */
static inline void fuzz_check(bool ok, const Error *err) {
    if (!ok && (err->kind != ERROR_INPUT || !err->message[0])) {
        fprintf(stderr, "not an input error: \"%s\"\n", err->message);
        abort();
    }
}

/* The path of a file in memory that holds the bytes until the next call. */
static inline const char *fuzz_file(const uint8_t *data, size_t size) {
    static int descriptor = -1;
    static char path[32];
    if (descriptor < 0) {
        descriptor = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    if (ftruncate(descriptor, (off_t)size) != 0 || pwrite(descriptor, data, size, 0) != (ssize_t)size)
        abort();
    return path;
}
