#include "common/file.h"

#include "common/volume.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool path_join(Path *out, const char *folder, const char *name, Error *err) {
    size_t length = strlen(folder);
    const char *slash = length > 0 && folder[length - 1] == '/' ? "" : "/";
    if (snprintf(out->text, sizeof out->text, "%s%s%s", folder, slash, name) >= (int)sizeof out->text)
        return error_input(err, "the path %.200s... is too long", folder);
    return true;
}

bool file_exists(const char *path) {
    return volume_look(path).kind != PATH_ABSENT;
}

static bool too_large(const char *name, size_t limit, Error *err) {
    return error_input(err, "%s is larger than the limit of %s", name, size_text(limit).text);
}

bool file_read_descriptor(int descriptor, const char *name, size_t limit, Bytes *out, Error *err) {
    struct stat status;
    size_t expected = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    if (expected > limit)
        return too_large(name, limit, err);

    Bytes bytes = {0};
    size_t capacity = 0;
    for (;;) {
        if (bytes.size == capacity) {
            capacity = MAX(expected + 4 * KIB, MIN(2 * capacity, limit + 1));
            char *grown = realloc(bytes.data, capacity + 1);
            if (!grown) {
                error_no_memory(err);
                break;
            }
            bytes.data = grown;
        }
        ssize_t got = read(descriptor, bytes.data + bytes.size, capacity - bytes.size);
        if (got == 0) {
            bytes.data[bytes.size] = '\0';
            *out = bytes;
            return true;
        }
        if (got < 0 && errno != EINTR) {
            error_input(err, "cannot read %s: %s", name, strerror(errno));
            break;
        }
        bytes.size += (size_t)MAX(got, 0);
        if (bytes.size > limit) {
            too_large(name, limit, err);
            break;
        }
    }
    free(bytes.data);
    return false;
}

static bool read_mounted(const char *path, size_t limit, Bytes *out, Error *err) {
    OpenFile file;
    PathFacts facts = volume_look(path);
    if (facts.failure)
        return error_input(err, "cannot open %s: %s", path, strerror(facts.failure));
    if (!volume_open(path, &file, err))
        return false;
    size_t size = file.facts.stamp.size;
    char *data = size <= limit ? calloc(size + 1, 1) : NULL;
    bool ok = size > limit ? too_large(path, limit, err)
                           : (data || error_no_memory(err)) && volume_read(&file, 0, size, data, err);
    volume_close(&file);
    if (ok)
        *out = (Bytes){data, size};
    else
        free(data);
    return ok;
}

bool file_read(const char *path, size_t limit, Bytes *out, Error *err) {
    if (volume_of(path) != &LOCAL_VOLUME)
        return read_mounted(path, limit, out, err);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return error_input(err, "cannot open %s: %s", path, strerror(errno));
    bool ok = file_read_descriptor(descriptor, path, limit, out, err);
    close(descriptor);
    return ok;
}

static bool starts_with(const Bytes *text, const char *mark) {
    return text->size >= strlen(mark) && memcmp(text->data, mark, strlen(mark)) == 0;
}

static bool convert_utf16(Bytes *text, Error *err) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return error_input(err, "it is UTF-16, which this host cannot convert. Save it as UTF-8");
    size_t in_left = text->size, out_left = text->size / 2 * 3;
    char *converted = malloc(out_left + 1), *in = text->data, *end = converted;
    bool ok = converted ? true : error_no_memory(err);
    if (ok && iconv(converter, &in, &in_left, &end, &out_left) == (size_t)-1)
        ok = error_input(err, "it starts as UTF-16 but is not valid UTF-16. Save it as UTF-8");
    iconv_close(converter);
    if (!ok) {
        free(converted);
        return false;
    }
    *end = '\0';
    free(text->data);
    *text = (Bytes){converted, (size_t)(end - converted)};
    return true;
}

size_t file_mark_size(const char *text) {
    static const char MARK[] = "\ufeff";
    return strncmp(text, MARK, strlen(MARK)) == 0 ? strlen(MARK) : 0;
}

bool file_decode_text(Bytes *text, Error *err) {
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
        return convert_utf16(text, err);
    size_t mark = file_mark_size(text->data);
    text->size -= mark;
    if (mark > 0)
        memmove(text->data, text->data + mark, text->size + 1);
    return true;
}

bool file_read_text(const char *path, size_t limit, Bytes *out, Error *err) {
    if (!file_read(path, limit, out, err))
        return false;
    if (file_decode_text(out, err))
        return true;
    free(out->data);
    *out = (Bytes){0};
    return error_context(err, "%s", path);
}

SizeText size_text(uint64_t bytes) {
    static const char *const UNITS[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    SizeText out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, value, UNITS[unit]);
    return out;
}
