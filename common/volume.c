#include "common/volume.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_MOUNTS = 4 };

static _Atomic(const Volume *) mounts[MOST_MOUNTS];

/* ---- This host's files ---- */

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec);
}

static PathFacts facts_of_status(const struct stat *status) {
    return (PathFacts){.stamp = {status->st_ino, (uint64_t)status->st_size, nanoseconds(status->st_mtim),
                                 nanoseconds(status->st_ctim)},
                       .kind = S_ISREG(status->st_mode)   ? PATH_FILE
                               : S_ISDIR(status->st_mode) ? PATH_FOLDER
                                                          : PATH_SPECIAL};
}

static PathFacts facts_of_descriptor(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 ? facts_of_status(&status) : (PathFacts){.failure = errno};
}

static PathFacts look_locally(const Volume *volume, const char *path) {
    (void)volume;
    struct stat status;
    if (stat(path, &status) == 0)
        return facts_of_status(&status);
    int failure = errno;
    return (PathFacts){.kind = lstat(path, &status) == 0 ? PATH_BROKEN_LINK : PATH_ABSENT,
                       .failure = failure};
}

static Bytes list_locally(const Volume *volume, const char *folder) {
    (void)volume;
    Bytes list = {0};
    DIR *entries = opendir(folder);
    if (!entries)
        return list;
    FILE *names = open_memstream(&list.data, &list.size);
    for (const struct dirent *entry; names && (entry = readdir(entries));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            fwrite(entry->d_name, 1, strlen(entry->d_name) + 1, names);
    if (names && fclose(names) != 0)
        list.size = 0;
    closedir(entries);
    return list;
}

static int open_locally(const Volume *volume, OpenFile *file) {
    (void)volume;
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not make us wait */
    if (file->descriptor < 0)
        return errno;
    file->facts = facts_of_descriptor(file->descriptor);
    return 0;
}

bool volume_read_descriptor(int descriptor, const char *path, uint64_t offset, size_t size, void *out,
                            Error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(descriptor, (char *)out + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return error_runtime(err, "cannot read %s: %s", path, strerror(errno));
        if (count == 0)
            return error_input(err, "%s became shorter while it was being read", path);
        done += (size_t)MAX(count, 0);
    }
    return true;
}

static bool read_locally(const OpenFile *file, uint64_t offset, size_t size, void *out, Error *err) {
    return volume_read_descriptor(file->descriptor, file->path, offset, size, out, err);
}

static Stamp stamp_locally(const OpenFile *file) {
    return facts_of_descriptor(file->descriptor).stamp;
}

static void close_locally(OpenFile *file) {
    close(file->descriptor);
}

const Volume LOCAL_VOLUME = {.look = look_locally,
                             .list = list_locally,
                             .open = open_locally,
                             .read = read_locally,
                             .stamp = stamp_locally,
                             .close = close_locally};

/* ---- Any volume ---- */

bool volume_mount(const Volume *volume, Error *err) {
    int place = MOST_MOUNTS;
    while (place > 0 && !mounts[place - 1])
        place--;
    if (place == MOST_MOUNTS)
        return error_runtime(err, "over %d volumes are mounted", MOST_MOUNTS);
    mounts[place] = volume;
    return true;
}

void volume_unmount(const Volume *volume) {
    for (int i = 0; i < MOST_MOUNTS; i++)
        if (mounts[i] == volume)
            mounts[i] = NULL;
}

const Volume *volume_of(const char *path) {
    for (int i = MOST_MOUNTS - 1; i >= 0; i--) {
        const Volume *volume = mounts[i];
        if (volume && volume->holds(volume, path))
            return volume;
    }
    return &LOCAL_VOLUME;
}

PathFacts volume_look(const char *path) {
    const Volume *volume = volume_of(path);
    return volume->look(volume, path);
}

Bytes volume_list(const char *folder) {
    const Volume *volume = volume_of(folder);
    return volume->list(volume, folder);
}

const char *volume_next_name(Bytes list, const char *name) {
    size_t next = name ? (size_t)(name - list.data) + strlen(name) + 1 : 0;
    return next < list.size ? list.data + next : NULL;
}

bool volume_open_on(const Volume *volume, const char *path, OpenFile *out, Error *err) {
    *out = (OpenFile){.path = path, .descriptor = -1};
    int failure = volume->open(volume, out);
    if (failure)
        return error_input(err, "cannot open %s: %s%s", path, strerror(failure),
                           failure == ENOENT ? ". The copy is incomplete; copy it again" : "");
    out->volume = volume;
    if (out->facts.kind == PATH_FILE)
        return true;
    volume_close(out);
    return error_input(err, "%s is not a regular file", path);
}

bool volume_open(const char *path, OpenFile *out, Error *err) {
    return volume_open_on(volume_of(path), path, out, err);
}

bool volume_read(const OpenFile *file, uint64_t offset, size_t size, void *out, Error *err) {
    return file->volume->read(file, offset, size, out, err);
}

void volume_expect(const OpenFile *file, Track track, Stripes stripes) {
    if (file->volume->expect)
        file->volume->expect(file, track, stripes);
}

Stamp volume_stamp(const OpenFile *file) {
    return file->volume->stamp(file);
}

void volume_close(OpenFile *file) {
    if (file->volume)
        file->volume->close(file);
    file->volume = NULL;
}
