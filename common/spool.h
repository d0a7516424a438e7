/* Carries lines to a file or a pipe on a thread of its own, so that a reader who stalls or leaves stops
 * nothing. */
#pragma once

#include "common/error.h"

typedef struct Spool Spool;

/* Where the lines go. The spool's thread calls both functions, so they may block. */
typedef struct {
    int (*find_descriptor)(void); /* before each batch of lines */
    /* After a batch, if lines were lost. `cause` is an errno, or 0 where the reader was behind. */
    void (*note_loss)(size_t lines, int cause);
    int patience_ms; /* how long spool_add waits for a reader who keeps up */
} SpoolOutlet;

/* It lasts as long as the program, since its thread may be stuck in a write. */
Spool *spool_start(SpoolOutlet outlet, Error *err);

/* With patience and a reader who keeps up, the text has been written when this returns, so a crash loses
 * none. Once the reader is behind, this no longer waits, and drops what there is no room for. */
void spool_add(Spool *spool, const char *text, size_t size);

/* Gives a reader who is behind a last moment to catch up. */
void spool_flush(Spool *spool);

/* Writes all of the text, however long that takes. Returns 0 or an errno. For an outlet's own notes. */
int spool_write(int descriptor, const char *text, size_t size);
