#include "checkpoint/containers/file.h"

#include "common/file.h"

#include <stdlib.h>
#include <string.h>

static bool check_start(const WeightFile *file, Error *err) {
    const char *text = file->start + strspn(file->start, " \t\r\n");
    if (file->size == 0)
        return error_input(err, "%s is empty. The copy is incomplete; copy it again", file->path);
    if (strncmp(text, "version https://git-lfs", 23) == 0)
        return error_input(err, "%s is a Git LFS pointer, not the weights. Run `git lfs pull`", file->path);
    /* The length that starts a safetensors file may look like '<', but has a NUL within five bytes. */
    if (text[0] == '<' && strlen(file->start) > 4)
        return error_input(err, "%s is a web page, not the weights. Download it again", file->path);
    return true;
}

bool weight_file_open(const char *path, WeightFile *out, Error *err) {
    *out = (WeightFile){.path = path};
    if (!volume_open(path, &out->source, err))
        return false;
    out->size = out->source.facts.stamp.size;
    if (weight_file_read(out, 0, MIN(out->size, sizeof out->start - 1), out->start, err) &&
        check_start(out, err))
        return true;
    weight_file_close(out);
    return false;
}

void weight_file_close(WeightFile *file) {
    volume_close(&file->source);
}

bool weight_file_holds(const WeightFile *file, uint64_t offset, uint64_t size, Error *err) {
    uint64_t end = offset + MIN(size, UINT64_MAX - offset);
    return end <= file->size ||
           error_input(
               err, "%s is %s, which is %s less than its header needs. The copy is incomplete; copy it again",
               file->path, size_text(file->size).text, size_text(end - file->size).text);
}

bool weight_file_read(const WeightFile *file, uint64_t offset, size_t size, void *out, Error *err) {
    return weight_file_holds(file, offset, size, err) && volume_read(&file->source, offset, size, out, err);
}

char *weight_file_load(const WeightFile *file, uint64_t offset, size_t size, Error *err) {
    if (!weight_file_holds(file, offset, size, err))
        return NULL;
    char *data = malloc(size + 1);
    if (data ? weight_file_read(file, offset, size, data, err) : error_no_memory(err))
        return data;
    free(data);
    return NULL;
}

bool weight_file_blame(const WeightFile *file, Error *err) {
    Error cause = *err;
    return cause.kind == ERROR_INPUT &&
           error_input(err, "%s is damaged: %s. Copy it again", file->path, cause.message);
}
