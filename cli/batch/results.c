#include "cli/batch/results.h"

#include "common/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SYNC_SECONDS 5.0
#define SORTING_SUFFIX ".sorting"

static bool fail_to_write(const char *path, Error *err) {
    return error_runtime(err,
                         "cannot write %s: %s. The answers so far are kept; put that right, and run the same "
                         "command again",
                         path, strerror(errno));
}

static bool lock(const ResultFile *file, int descriptor, Error *err) {
    struct stat opened, named;
    if (fstat(descriptor, &opened) != 0 || !S_ISREG(opened.st_mode))
        return error_input(err,
                           "%s is not a plain file, which --output needs. Leave it out to print the answers",
                           file->path);
    bool is_locked = flock(descriptor, LOCK_EX | LOCK_NB) == 0;
    if (!is_locked && errno != EWOULDBLOCK)
        return error_runtime(err, "cannot lock %s: %s. Put it on a local disk", file->path, strerror(errno));
    /* A run that has only just ended may have put the sorted file in the place of the one that we opened. */
    if (!is_locked || stat(file->path, &named) != 0 || named.st_ino != opened.st_ino)
        return error_input(err, "another run is writing %s. Wait for it to end, or name another file",
                           file->path);
    return true;
}

bool results_open(ResultFile *file, Error *err) {
    int descriptor = open(file->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666);
    if (descriptor < 0)
        return error_input(err, "cannot open %s for --output: %s", file->path, strerror(errno));
    file->stream = fdopen(descriptor, "r");
    if (!file->stream) {
        close(descriptor);
        return error_no_memory(err);
    }
    file->next_sync = clock_seconds() + SYNC_SECONDS;
    return lock(file, descriptor, err) && results_scan(file, err) &&
           (lseek(descriptor, 0, SEEK_END) == (off_t)file->size ||
            ftruncate(descriptor, (off_t)file->size) == 0 || fail_to_write(file->path, err));
}

static bool write_all(int descriptor, Span rest) {
    while (rest.size > 0) {
        ssize_t written = write(descriptor, rest.data, rest.size);
        if (written < 0 && errno != EINTR)
            return false;
        rest = span_slice(rest, (size_t)MAX(written, 0), rest.size);
    }
    return true;
}

static bool sync_when_due(ResultFile *file) {
    if (clock_seconds() < file->next_sync)
        return true;
    bool ok = fdatasync(fileno(file->stream)) == 0;
    file->next_sync = clock_seconds() + SYNC_SECONDS;
    return ok;
}

bool results_add(ResultFile *file, size_t index, Span line, bool is_answer, Error *err) {
    if (!write_all(fileno(file->stream), line) || !sync_when_due(file))
        return fail_to_write(file->path, err);
    file->places[index] = (ResultPlace){file->size, (uint32_t)line.size, is_answer};
    file->size += line.size;
    return true;
}

/* ---- Sorting ---- */

static bool is_sorted(const ResultFile *file) {
    uint64_t offset = 0;
    for (size_t i = 0; i < file->requests->count; offset += file->places[i++].size)
        if (file->places[i].offset != offset)
            return false;
    return offset == file->size;
}

static bool copy_line(const ResultFile *file, ResultPlace place, FILE *to) {
    char block[64 * KIB];
    for (size_t done = 0; done < place.size;) {
        size_t size = MIN(sizeof block, place.size - done);
        errno = EIO; /* for a file that someone has cut short */
        if (pread(fileno(file->stream), block, size, (off_t)(place.offset + done)) != (ssize_t)size ||
            fwrite(block, 1, size, to) != size)
            return false;
        done += size;
    }
    return true;
}

static bool write_sorted(const ResultFile *file, const char *path) {
    struct stat original;
    unlink(path); /* a run that was killed here has left it */
    FILE *sorted = fopen(path, "wxe");
    if (!sorted)
        return false;
    bool ok = fstat(fileno(file->stream), &original) == 0;
    if (ok)
        fchmod(fileno(sorted), original.st_mode & ACCESSPERMS); /* which some file systems cannot do */
    for (size_t i = 0; ok && i < file->requests->count; i++)
        ok = copy_line(file, file->places[i], sorted);
    ok = ok && fflush(sorted) == 0 && fdatasync(fileno(sorted)) == 0;
    return fclose(sorted) == 0 && ok;
}

bool results_sort(ResultFile *file, Error *err) {
    if (is_sorted(file))
        return fdatasync(fileno(file->stream)) == 0 || fail_to_write(file->path, err);
    char real[PATH_MAX], sorting[PATH_MAX + sizeof SORTING_SUFFIX];
    if (!realpath(file->path, real))
        return fail_to_write(file->path, err);
    snprintf(sorting, sizeof sorting, "%s" SORTING_SUFFIX, real);
    if (write_sorted(file, sorting) && rename(sorting, real) == 0)
        return true;
    fail_to_write(sorting, err);
    unlink(sorting);
    return false;
}

void results_close(ResultFile *file) {
    if (file->stream)
        fclose(file->stream);
    free(file->places);
    *file = (ResultFile){0};
}
