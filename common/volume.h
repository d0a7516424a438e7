/* The one way in which a model's files are reached: look, list, open and read. A path is on this host's own
 * file system, unless a mounted volume holds it. So a rank can read a model that another host has, and no
 * layout or encoding knows the difference. */
#pragma once

#include "common/error.h"

/* What the file system says of a file. Whatever changes the file changes this. All 0 for one that is absent.
 */
typedef struct {
    uint64_t inode, size;
    int64_t modified, changed; /* nanoseconds. No program can set the second back */
} Stamp;

typedef enum { PATH_ABSENT, PATH_BROKEN_LINK, PATH_FILE, PATH_FOLDER, PATH_SPECIAL } PathKind;

typedef struct {
    Stamp stamp;
    PathKind kind;
    int failure; /* the errno that says why it is absent or broken, or 0 */
} PathFacts;

/* `count` runs of `length` bytes of a file, which start `stride` apart. */
typedef struct {
    uint64_t offset, length, stride, count;
} Stripes;

/* A reader may go back and forth between a tensor's values and their checksums. */
typedef enum { TRACK_VALUES, TRACK_CHECKSUMS, TRACK_COUNT } Track;

typedef struct Volume Volume;

/* For one thread at a time. */
typedef struct {
    const Volume *volume; /* NULL once it is closed */
    const char *path;     /* the caller's */
    PathFacts facts;      /* as it was opened */
    int descriptor;       /* of a local file */
    void *state;          /* the volume's own */
} OpenFile;

/* Each does the work of the function below that is named after it. */
struct Volume {
    bool (*holds)(const Volume *, const char *path);
    PathFacts (*look)(const Volume *, const char *path);
    Bytes (*list)(const Volume *, const char *folder);
    int (*open)(const Volume *, OpenFile *); /* given its path. Returns an errno, or 0 */
    bool (*read)(const OpenFile *, uint64_t offset, size_t size, void *out, Error *);
    void (*expect)(const OpenFile *, Track, Stripes); /* may be NULL */
    Stamp (*stamp)(const OpenFile *);
    void (*close)(OpenFile *);
};

extern const Volume LOCAL_VOLUME;

/* For the whole process. The latest that holds a path answers for it. */
bool volume_mount(const Volume *volume, Error *err);
void volume_unmount(const Volume *volume);

const Volume *volume_of(const char *path);

/* Follows links. */
PathFacts volume_look(const char *path);

/* The names in a folder, each followed by a NUL, without "." and "..". Empty if it cannot be read. The caller
 * frees `data`. */
Bytes volume_list(const char *folder);

/* The first name of a list if `name` is NULL, and else the one after it. NULL at the end. */
const char *volume_next_name(Bytes list, const char *name);

/* Opens a regular file. `path` must outlive the result. */
bool volume_open(const char *path, OpenFile *out, Error *err);
bool volume_open_on(const Volume *volume, const char *path, OpenFile *out, Error *err);

/* Reads exactly `size` bytes. */
bool volume_read(const OpenFile *file, uint64_t offset, size_t size, void *out, Error *err);

/* Says that these bytes will be read next, in order, so that a distant volume can fetch many at once. It
 * replaces what was said of that track before. */
void volume_expect(const OpenFile *file, Track track, Stripes stripes);

/* As the file is now. A volume whose reads themselves fail after a change may give the first stamp. */
Stamp volume_stamp(const OpenFile *file);

/* Accepts a file that is closed, or all 0. */
void volume_close(OpenFile *file);

/* volume_read for a local descriptor that the caller has opened. */
bool volume_read_descriptor(int descriptor, const char *path, uint64_t offset, size_t size, void *out,
                            Error *err);
