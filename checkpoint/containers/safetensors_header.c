#include "checkpoint/containers/safetensors_header.h"

#include <inttypes.h>
#include <string.h>

enum { LENGTH_BYTES = 8 };

FILE *safetensors_header_begin(const char *key, const char *value, Bytes *out, Error *err) {
    FILE *text = open_memstream(&out->data, &out->size);
    if (text)
        fprintf(text, "%*s{\"__metadata__\":{\"%s\":\"%s\"}", LENGTH_BYTES, "", key, value);
    else
        error_no_memory(err);
    return text;
}

void safetensors_header_add(FILE *text, const SafetensorsEntry *entry) {
    fprintf(text, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", entry->name, entry->type);
    for (int i = 0; i < entry->dimensions; i++)
        fprintf(text, "%s%" PRId64, i ? "," : "", entry->shape[i]);
    fprintf(text, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", entry->begin, entry->begin + entry->bytes);
}

bool safetensors_header_end(FILE *text, Bytes *out, Error *err) {
    fprintf(text, "}%*s", (int)(7 - ftell(text) % 8), "");
    bool failed = ferror(text);
    if (fclose(text) || failed)
        return error_no_memory(err);
    uint64_t length = out->size - LENGTH_BYTES;
    memcpy(out->data, &length, LENGTH_BYTES);
    return true;
}
