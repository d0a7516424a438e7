#include "quantizer/tensor_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

uint64_t tensor_file_list(TensorFile *file, const char *module, const char *suffix, const char *type,
                          int rows, int columns) {
    char *name = file->tensor_names[file->count];
    snprintf(name, sizeof *file->tensor_names, "%s.%s", module, suffix);
    for (int i = 0; i < file->count; i++)
        if (strcmp(file->tensor_names[i], name) == 0)
            return file->tensors[i].begin;
    uint64_t begin = file->data_bytes,
             bytes = (uint64_t)rows * (uint64_t)MAX(columns, 1) * (strcmp(type, "F16") == 0 ? 2 : 4);
    file->tensors[file->count++] =
        (SafetensorsEntry){name, type, columns ? 2 : 1, {rows, columns}, begin, bytes};
    file->data_bytes += bytes;
    return begin;
}

/* The caller frees the bytes, on failure too. */
static bool make_header(const TensorFile *file, Bytes *out, Error *err) {
    FILE *text = safetensors_header_begin("format", "pt", out, err);
    for (int i = 0; text && i < file->count; i++)
        safetensors_header_add(text, &file->tensors[i]);
    return text && safetensors_header_end(text, out, err);
}

bool tensor_file_exists(const TensorFile *file, const Destination *destination) {
    Bytes header = {0};
    Path path;
    Error ignored;
    struct stat status;
    bool exists = make_header(file, &header, &ignored) &&
                  path_join(&path, destination->path.text, file->name, &ignored) &&
                  stat(path.text, &status) == 0 && (uint64_t)status.st_size == header.size + file->data_bytes;
    free(header.data);
    return exists;
}

bool tensor_file_create(TensorFile *file, const Destination *destination, Error *err) {
    destination_remove(destination, file->name);
    file->descriptor = destination_create(destination, file->name, &file->path, err);
    Bytes header = {0};
    bool ok = file->descriptor >= 0 && make_header(file, &header, err) &&
              destination_write(file->descriptor, file->path.text, 0, header, err);
    file->header_bytes = header.size;
    free(header.data);
    return ok;
}

bool tensor_file_write(const TensorFile *file, uint64_t offset, const void *data, size_t size, Error *err) {
    return destination_write(file->descriptor, file->path.text, file->header_bytes + offset,
                             (Bytes){(char *)data, size}, err);
}

bool tensor_file_close(const TensorFile *file, bool ok, Error *err) {
    ok = ok && (fsync(file->descriptor) == 0 || destination_failed(file->path.text, err));
    if (file->descriptor >= 0)
        close(file->descriptor);
    return ok;
}
