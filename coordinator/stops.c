#include "coordinator/stops.h"

#include <stdlib.h>
#include <string.h>

/* One block holds the struct, the list of strings, the ids and the strings' bytes, in that order. */
Stops *stops_create(const Wire__Submit *submit) {
    size_t bytes =
        sizeof(Stops) + submit->n_stop * sizeof(Bytes) + submit->n_stop_token_ids * sizeof(int32_t);
    for (size_t i = 0; i < submit->n_stop; i++)
        bytes += submit->stop[i].len;
    Stops *stops = malloc(bytes);
    if (!stops)
        return NULL;
    Bytes *strings = (Bytes *)(stops + 1);
    int32_t *ids = (int32_t *)(strings + submit->n_stop);
    *stops = (Stops){strings, submit->n_stop, ids, submit->n_stop_token_ids, bytes, 1};
    for (size_t i = 0; i < stops->id_count; i++)
        ids[i] = submit->stop_token_ids[i];
    char *text = (char *)(ids + stops->id_count);
    for (size_t i = 0; i < stops->string_count; i++) {
        strings[i] = (Bytes){text, submit->stop[i].len};
        if (strings[i].size > 0)
            text = mempcpy(text, submit->stop[i].data, strings[i].size);
    }
    return stops;
}

Stops *stops_retain(Stops *stops) {
    stops->references++;
    return stops;
}

void stops_release(Stops *stops) {
    if (stops && --stops->references == 0)
        free(stops);
}

bool stops_have_id(const Stops *stops, int32_t id) {
    for (size_t i = 0; i < stops->id_count; i++)
        if (stops->ids[i] == id)
            return true;
    return false;
}
