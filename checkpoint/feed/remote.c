#include "checkpoint/feed/remote.h"

#include "checkpoint/feed/recorder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The part of what a track expects that has been fetched. */
typedef struct {
    Stripes expected, held;
    char *data;
    size_t capacity;
} ReadAhead;

typedef struct {
    size_t entry;
    ReadAhead tracks[TRACK_COUNT];
} RemoteFile;

/* The length of `folder` if the path is that or lies in it, and else 0. */
static size_t shared_length(const char *folder, const char *path) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]) ? length : 0;
}

/* One folder may lie in the other. What is in neither, such as a later part of a GGUF file, is the base's. */
static bool holds_path(const Volume *volume, const char *path) {
    const RemoteVolume *remote = (const RemoteVolume *)volume;
    bool is_adapters =
        shared_length(remote->paths->adapter.text, path) > shared_length(remote->paths->base.text, path);
    return (is_adapters ? remote->lack.adapter : remote->lack.base) &&
           catalogue_find(remote->catalogue, path);
}

static const CatalogueEntry *entry_of(const Volume *volume, const char *path) {
    return catalogue_find(((const RemoteVolume *)volume)->catalogue, path);
}

static PathFacts look_remotely(const Volume *volume, const char *path) {
    return entry_of(volume, path)->facts;
}

static Bytes list_remotely(const Volume *volume, const char *folder) {
    Bytes names = entry_of(volume, folder)->names;
    char *copy = names.size ? malloc(names.size) : NULL;
    return copy ? (Bytes){memcpy(copy, names.data, names.size), names.size} : (Bytes){0};
}

static int open_remotely(const Volume *volume, OpenFile *file) {
    const CatalogueEntry *entry = entry_of(volume, file->path);
    if (entry->open_failure)
        return entry->open_failure;
    RemoteFile *own = calloc(1, sizeof *own);
    if (!own)
        return ENOMEM;
    own->entry = (size_t)(entry - ((const RemoteVolume *)volume)->catalogue->entries);
    file->state = own;
    file->facts = entry->facts;
    return 0;
}

static void expect_remotely(const OpenFile *file, Track track, Stripes stripes) {
    if (stripes.count == 1 || (stripes.count > 1 && stripes.stride <= stripes.length)) {
        uint64_t span = (stripes.count - 1) * stripes.stride + stripes.length;
        stripes = (Stripes){stripes.offset, span, span, 1};
    }
    ((RemoteFile *)file->state)->tracks[track].expected = stripes;
}

typedef struct {
    uint64_t stripe, within;
} StripePlace;

/* False unless all the bytes are in one stripe. */
static bool locate(Stripes stripes, uint64_t offset, size_t size, StripePlace *out) {
    if (stripes.count == 0 || stripes.stride == 0 || offset < stripes.offset)
        return false;
    *out =
        (StripePlace){(offset - stripes.offset) / stripes.stride, (offset - stripes.offset) % stripes.stride};
    return out->stripe < stripes.count && out->within + size <= stripes.length;
}

static bool copy_held(const ReadAhead *ahead, uint64_t offset, size_t size, void *out) {
    StripePlace place;
    return locate(ahead->held, offset, size, &place) &&
           memcpy(out, ahead->data + place.stripe * ahead->held.length + place.within, size);
}

/* As much of what is expected from `offset` on as one request may ask for, and as the file has. */
static Stripes next_window(Stripes expected, StripePlace place, uint64_t offset, uint64_t file_size) {
    Stripes whole = {offset - place.within, expected.length, expected.stride,
                     MIN(expected.count - place.stripe, FEED_MAX_BYTES / expected.length)};
    if (whole.count > 1 && !stripes_are_within(whole, file_size))
        whole.count--;
    if (whole.count > 1 && stripes_are_within(whole, file_size))
        return whole;
    uint64_t length = MIN(MIN(expected.length - place.within, file_size - offset), FEED_MAX_BYTES);
    return (Stripes){offset, length, length, 1};
}

static bool fetch(const OpenFile *file, Stripes stripes, char *out, Error *err) {
    const Fetcher *fetcher = &((const RemoteVolume *)file->volume)->fetcher;
    return fetcher->fetch(fetcher->context, ((const RemoteFile *)file->state)->entry, stripes, out, err);
}

static bool fetch_ahead(const OpenFile *file, ReadAhead *ahead, Stripes window, Error *err) {
    size_t bytes = window.length * window.count;
    ahead->held = (Stripes){0};
    if (bytes > ahead->capacity) {
        free(ahead->data);
        ahead->data = malloc(bytes);
        ahead->capacity = ahead->data ? bytes : 0;
    }
    if (!ahead->data)
        return error_no_memory(err);
    if (!fetch(file, window, ahead->data, err))
        return false;
    ahead->held = window;
    return true;
}

static bool read_remotely(const OpenFile *file, uint64_t offset, size_t size, void *out, Error *err) {
    RemoteFile *own = file->state;
    uint64_t file_size = file->facts.stamp.size;
    if (offset > file_size || size > file_size - offset)
        return error_input(err, "%s became shorter while it was being read", file->path);
    const void *excerpt =
        catalogue_recall(((const RemoteVolume *)file->volume)->catalogue, own->entry, offset, size);
    if (excerpt)
        return memcpy(out, excerpt, size);
    for (ReadAhead *ahead = own->tracks; ahead < own->tracks + TRACK_COUNT; ahead++)
        if (copy_held(ahead, offset, size, out))
            return true;
    for (ReadAhead *ahead = own->tracks; size > 0 && ahead < own->tracks + TRACK_COUNT; ahead++) {
        StripePlace place;
        if (!locate(ahead->expected, offset, size, &place))
            continue;
        Stripes window = next_window(ahead->expected, place, offset, file_size);
        if (window.length * window.count > size)
            return fetch_ahead(file, ahead, window, err) && copy_held(ahead, offset, size, out);
    }
    for (size_t done = 0; done < size; done += FEED_MAX_BYTES) {
        size_t length = MIN(size - done, FEED_MAX_BYTES);
        if (!fetch(file, (Stripes){offset + done, length, length, 1}, (char *)out + done, err))
            return false;
    }
    return true;
}

/* The other host looks for a change after every read. */
static Stamp stamp_remotely(const OpenFile *file) {
    return file->facts.stamp;
}

static void close_remotely(OpenFile *file) {
    RemoteFile *own = file->state;
    for (int track = 0; track < TRACK_COUNT; track++)
        free(own->tracks[track].data);
    free(own);
}

bool remote_mount(RemoteVolume *remote, Error *err) {
    remote->volume = (Volume){.holds = holds_path,
                              .look = look_remotely,
                              .list = list_remotely,
                              .open = open_remotely,
                              .read = read_remotely,
                              .expect = expect_remotely,
                              .stamp = stamp_remotely,
                              .close = close_remotely};
    return volume_mount(&remote->volume, err);
}
