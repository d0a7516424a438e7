#include "checkpoint/encodings/ids.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool ids_check_type(const StoredTensor *stored, Error *err) {
    return strcmp(stored->type_name, "I64") == 0 || strcmp(stored->type_name, "I32") == 0 ||
           error_input(err, "%s in %s has the type %s; experts' numbers are read only from I64 and I32",
                       stored->name, stored->path, stored->type_name);
}

bool ids_read(const Piece *piece, Rect rect, float *out, size_t pitch, Error *err) {
    const StoredTensor *stored = piece->stored;
    size_t count = (size_t)rect_area(rect), columns = (size_t)rect.columns.count;
    void *ids = calloc(count, stored->element_size);
    bool ok = ids ? piece_read(piece, rect, ids, columns, err) : error_no_memory(err);
    for (size_t i = 0; ids && ok && i < count; i++) {
        int64_t id = stored->element_size == sizeof id ? ((int64_t *)ids)[i] : ((int32_t *)ids)[i];
        out[i / columns * pitch + i % columns] = (float)id;
        if (id < 0 || id >= piece->id_count)
            ok = error_input(err,
                             "%s in %s names expert %" PRId64 ", but the layer has %d, numbered from 0. "
                             "The file is damaged, or of another model",
                             stored->name, stored->path, id, piece->id_count);
    }
    free(ids);
    return ok;
}
