/* The folder that a model is saved in. Until its last file is in place it holds a mark that says so, so
 * however the work ends, the folder is complete or is refused by name. */
#pragma once

#include "common/file.h"

typedef struct {
    const char *mark, *last; /* files' names. The mark becomes the last file */
    const char *files; /* a pattern, as ksh has them, for the others, besides the config and companions */
    bool resumes;      /* what an unfinished save left is of use */
} DestinationKind;

typedef struct {
    const DestinationKind *kind;
    Path path;
    bool keep;    /* the files stay although it is unfinished */
    int mark;     /* open and locked, or -1 */
    bool created; /* by us */
} Destination;

/* Takes a folder that is new or empty, or that holds only what an unfinished save left, which is removed
 * unless the kind resumes. Whatever the result, end with destination_close. */
bool destination_open(const char *folder, const DestinationKind *kind, Destination *out, Error *err);

/* Creates a file in it, and gives its descriptor, or -1. */
int destination_create(const Destination *destination, const char *name, Path *path, Error *err);

void destination_remove(const Destination *destination, const char *name);

/* Creates or replaces a whole file, and flushes it to the disk. */
bool destination_put(const Destination *destination, const char *name, Bytes content, Error *err);

/* Copies the tokenizer and the like, but not config.json. `adapter` is the folder of one that is merged, or
 * NULL. */
bool destination_copy_companions(const Destination *destination, const char *from, const char *adapter,
                                 Error *err);

/* A file like those, which the model has only in memory. */
typedef struct {
    const char *name;
    Bytes content;
} Companion;

/* Each replaces any that was copied. */
bool destination_put_companions(const Destination *destination, const Companion *companions, int count,
                                Error *err);

/* Puts the last file in place. All other files must be on the disk. */
bool destination_finish(Destination *destination, Bytes last, Error *err);

/* Unless it was finished or is to be kept, removes all that was written. */
void destination_close(Destination *destination);

/* Writes exactly `content`. */
bool destination_write(int descriptor, const char *path, uint64_t offset, Bytes content, Error *err);

/* Words errno as a failure to write `path`, and is false. */
bool destination_failed(const char *path, Error *err);
