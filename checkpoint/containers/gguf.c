#include "checkpoint/containers/gguf.h"

#include "checkpoint/containers/file.h"
#include "checkpoint/encodings/ggml.h"
#include "gguf/find.h"
#include "gguf/values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* What a file says of its place in a set. */
typedef struct {
    int64_t number, parts, tensors;
} Split;

static int compare_offsets(const void *left, const void *right) {
    uint64_t a = ((const GgufTensor *)left)->offset, b = ((const GgufTensor *)right)->offset;
    return (a > b) - (a < b);
}

static bool add_tensors(const WeightFile *file, GgufFile *header, Store *store, Error *err) {
    qsort(header->tensors, header->tensor_count, sizeof *header->tensors, compare_offsets);
    uint64_t end = 0;
    for (size_t i = 0; i < header->tensor_count; i++) {
        const GgufTensor *described = &header->tensors[i];
        if (described->offset < end)
            return weight_file_damaged(file, err, "%s and %s overlap", described[-1].name, described->name);
        StoredTensor tensor = {.name = described->name,
                               .path = file->path,
                               .offset = described->offset,
                               .dimensions = described->dimensions};
        memcpy(tensor.shape, described->shape, sizeof described->shape);
        uint64_t bytes;
        if (!ggml_set_type(&tensor, described->type, &bytes, err) || !store_add(store, &tensor, err))
            return false;
        end = tensor.offset + bytes;
    }
    return weight_file_holds(file, 0, end, err);
}

static bool read_split(const GgufFile *header, Split *out, Error *err) {
    *out = (Split){.parts = 1, .tensors = (int64_t)header->tensor_count};
    bool ok = gguf_integer(header, "split.no", &out->number, err) &&
              gguf_integer(header, "split.count", &out->parts, err) &&
              gguf_integer(header, "split.tensors.count", &out->tensors, err);
    out->parts = MAX(out->parts, 1); /* a set that was merged again says 0 */
    return ok;
}

static bool check_name(const char *path, int number, const Split *split, Error *err) {
    return (split->number == number && split->parts == MAX(gguf_named_parts(path), 1)) ||
           error_input(err,
                       "%s is part %" PRId64 " of %" PRId64 " by its header, but not by its name. Keep the "
                       "names that the parts came with",
                       path, split->number + 1, split->parts);
}

static bool scan_part(const char *path, int number, Store *store, GgufFile *header, Split *split,
                      Error *err) {
    WeightFile file;
    if (!store_add_file(store, path, 0, err) || !weight_file_open(path, &file, err))
        return false;
    bool opened = gguf_open(path, header, err);
    bool ok = opened && read_split(header, split, err) && check_name(path, number, split, err) &&
              add_tensors(&file, header, store, err);
    if (opened && !ok)
        gguf_close(header);
    weight_file_close(&file);
    return ok;
}

static bool scan_further_parts(const char *first, const Split *whole, Store *store, Error *err) {
    if (whole->tensors > GGUF_MAX_TENSORS)
        return error_input(err, "%s and its parts have %" PRId64 " tensors, and the limit is %d", first,
                           whole->tensors, GGUF_MAX_TENSORS);
    for (int number = 1; number < whole->parts && (int64_t)store->count <= whole->tensors; number++) {
        Path path = gguf_part_path(first, number);
        GgufFile header;
        Split split;
        if (!scan_part(path.text, number, store, &header, &split, err))
            return false;
        gguf_close(&header);
        if (split.tensors != whole->tensors)
            return error_input(err, "%s is not of the same set as %s. Copy all the parts again", path.text,
                               first);
    }
    return (int64_t)store->count == whole->tensors ||
           error_input(err, "%s counts %" PRId64 " tensors, but its parts hold %zu. Are they of one set?",
                       first, whole->tensors, store->count);
}

bool gguf_scan(const char *path, Store *store, GgufFile *first, Error *err) {
    Split whole;
    if (!scan_part(path, 0, store, first, &whole, err))
        return false;
    if (scan_further_parts(path, &whole, store, err))
        return true;
    gguf_close(first);
    return false;
}
