/* Names the source that a worker was built from. Ranks exchange plain structs, so all must be of one edition.
 */
#pragma once

/* Its size never changes: it is the first thing that ranks compare. */
typedef struct {
    char text[64];
} Edition;

extern const Edition EDITION;
