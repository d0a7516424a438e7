#include "cli/output.h"

#include "cli/interrupt.h"
#include "cli/progress.h"
#include "common/log.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FLOAT_DIGITS = 9 }; /* enough to tell any two floats apart */

int output_failure(const Error *err) {
    progress_clear();
    return err->message[0] ? log_last_failure(err) : (int)err->kind;
}

bool output_json(json_t *value, Error *err) {
    if (!value)
        return error_no_memory(err);
    json_dumpf(value, stdout, JSON_REAL_PRECISION(FLOAT_DIGITS));
    json_decref(value);
    putchar('\n');
    return output_flush(err);
}

bool output_write_json(FILE *stream, const json_t *object, const char *key, Bytes last) {
    fputc('{', stream);
    bool ok = json_dumpf(object, stream, JSON_REAL_PRECISION(FLOAT_DIGITS) | JSON_EMBED) == 0;
    if (last.size > 0)
        fprintf(stream, ", \"%s\": %.*s", key, (int)last.size, last.data);
    fputs("}\n", stream);
    return ok && !ferror(stream);
}

json_t *output_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *output_string(const char *text) {
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);
    if (!ascii)
        return string;
    for (char *at = ascii; *at; at++)
        if (!isascii(*at))
            *at = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

void output_append(json_t **array, json_t *item) {
    if (json_array_append_new(*array, item) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

void output_set(json_t **object, const char *key, json_t *item) {
    if (json_object_set_new(*object, key, item) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void output_span(int first, int count) {
    char text[32] = "-";
    if (count > 0)
        snprintf(text, sizeof text, count == 1 ? "%d" : "%d-%d", first, first + count - 1);
    printf(" %8s", text);
}

bool output_flush(Error *err) {
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    return interrupt_check(err) && error_runtime(err, "cannot write to stdout: %s", strerror(errno));
}
