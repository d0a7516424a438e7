#include "tests/gpu_check/results.h"

#include "common/clock.h"
#include "tests/gpu_check/rig.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static const char *file_path, *part = "";
static Timestamp began;

/* ---- The file ---- */

/* The last byte before `*end` that is not white space, or 0. `*end` moves to it. */
static char previous_mark(int file, off_t *end) {
    char byte = 0;
    while (*end > 0 && pread(file, &byte, 1, --*end) == 1)
        if (!isspace((unsigned char)byte))
            return byte;
    return 0;
}

/* With no `fields`, it only makes sure of the array. */
static void add_object(const char *fields) {
    int file = open(file_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0)
        fail("cannot write %s: %s. Name another file with --output", file_path, strerror(errno));
    flock(file, LOCK_EX); /* without locks, only runs at the same moment could clash */
    off_t end = lseek(file, 0, SEEK_END);
    char last = previous_mark(file, &end), before = previous_mark(file, &end);
    if (end < 0 || (last && (last != ']' || (before != '[' && before != '}'))))
        fail("%s is not a file of results. Name another with --output", file_path);
    end += last != 0;
    char text[sizeof(Result) + 16];
    const char *lead = !last ? "[" : before == '}' && fields ? "," : "";
    int length = fields ? snprintf(text, sizeof text, "%s\n{%s}\n]\n", lead, fields)
                        : snprintf(text, sizeof text, "%s\n]\n", lead);
    if (pwrite(file, text, (size_t)length, end) != length || ftruncate(file, end + length) != 0 ||
        close(file) != 0)
        fail("cannot write %s: %s", file_path, strerror(errno));
}

void results_open(const char *path) {
    file_path = path;
    add_object(NULL);
}

void results_set_part(const char *name) {
    part = name;
}

const char *results_run(void) {
    if (!began.text[0])
        began = clock_stamp();
    return began.text;
}

/* ---- One result ---- */

PRINTF_LIKE(2) static void append(Result *result, const char *format, ...) {
    size_t room = sizeof result->text - result->length;
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(result->text + result->length, room, format, arguments);
    va_end(arguments);
    if (length >= room)
        fail("a result is too long: %.200s", result->text);
    result->length += length;
}

static void append_key(Result *result, const char *key) {
    append(result, "%s\"%s\": ", result->length ? ", " : "", key);
}

void result_text(Result *result, const char *key, const char *value) {
    append_key(result, key);
    if (!value) {
        append(result, "null");
        return;
    }
    append(result, "\"");
    for (const unsigned char *at = (const unsigned char *)value; *at; at++)
        append(result, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    append(result, "\"");
}

void result_number(Result *result, const char *key, double value) {
    append_key(result, key);
    if (isfinite(value))
        append(result, value == floor(value) ? "%.0f" : "%.6g", value);
    else
        append(result, "null");
}

void result_flag(Result *result, const char *key, bool value) {
    append_key(result, key);
    append(result, "%s", value ? "true" : "false");
}

Result result_begin(const char *name, const char *status) {
    Result result = {0};
    result_text(&result, "run", results_run());
    result_text(&result, "part", part);
    result_text(&result, "case", name);
    result_text(&result, "status", status);
    return result;
}

void result_save(const Result *result) {
    if (file_path)
        add_object(result->text);
}

void result_skip(const char *name, const char *reason, ...) {
    char text[400];
    va_list arguments;
    va_start(arguments, reason);
    vsnprintf(text, sizeof text, reason, arguments);
    va_end(arguments);
    printf("skipped: %s: %s\n", name, text);
    Result result = result_begin(name, "skipped");
    result_text(&result, "reason", text);
    result_save(&result);
}
