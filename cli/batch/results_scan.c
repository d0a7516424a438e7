/* Reads the results that an earlier run has left. */
#include "cli/batch/openai.h"
#include "cli/batch/results.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_LINE_BYTES GIB
#define ADVICE "Name another file with --output, or remove this one to start again"

typedef struct {
    ResultFile *file;
    char opening[64]; /* of every line of this batch */
    size_t number;    /* of the line that is being read */
    bool has_own;     /* a line has answered a request as it now stands */
    int stray;        /* the input's line for a failure that does not, or 0 */
} Scan;

static bool refuse_line(const Scan *scan, Error *err) {
    return error_input(err, "%s line %zu is not a result of this batch. " ADVICE, scan->file->path,
                       scan->number);
}

static bool refuse_input(const Scan *scan, int line, Error *err) {
    return error_input(err, "%s belongs to another input: line %d has changed since it was answered. " ADVICE,
                       scan->file->path, line);
}

static int compare_numbers(const void *number, const void *line) {
    return *(const int *)number - ((const RequestLine *)line)->number;
}

static bool read_stamp(const Scan *scan, Span text, ResultStamp *stamp, bool *is_answer) {
    Error ignored;
    json_t *line = json_parse(text.data, text.size, "a result", &ignored);
    bool is_openai = scan->file->requests->is_openai;
    Span prefix = span_of(is_openai ? OPENAI_RESULT_PREFIX : "");
    const char *id = json_string_value(json_member(line, is_openai ? OPENAI_RESULT_KEY : STAMP_KEY));
    bool ok = id && span_starts_with(span_of(id), prefix) && stamp_parse(id + prefix.size, stamp);
    *is_answer = is_openai ? openai_result_is_answer(line) : !json_member(line, "error");
    json_decref(line);
    return ok;
}

static bool take_line(Scan *scan, Span text, Error *err) {
    ResultFile *file = scan->file;
    ResultStamp stamp;
    bool is_answer;
    if (!read_stamp(scan, text, &stamp, &is_answer))
        return refuse_line(scan, err);
    if (stamp.options != file->options)
        return error_input(err, "%s was made with other options. Give the same ones. Or: " ADVICE,
                           file->path);
    const RequestFile *requests = file->requests;
    const RequestLine *request =
        bsearch(&stamp.line, requests->lines, requests->count, sizeof *request, compare_numbers);
    if (!request || stamp_request(*request) != stamp.request) {
        scan->stray = stamp.line; /* a line that failed may have been mended since */
        return !is_answer || refuse_input(scan, stamp.line, err);
    }
    scan->has_own = true;
    ResultPlace *place = &file->places[request - requests->lines];
    if (!is_answer || place->is_answer)
        return true;
    if (file->model && file->model != stamp.model)
        return refuse_line(scan, err);
    file->model = stamp.model;
    file->answers++;
    *place = (ResultPlace){file->size, (uint32_t)text.size, true};
    return true;
}

/* A write was cut short. After a loss of power, what never reached the disk may read as NULs. */
static bool is_torn(const Scan *scan, const char *text) {
    size_t size = MIN(strlen(text), strlen(scan->opening));
    return memcmp(text, scan->opening, size) == 0 && (size > 0 || scan->has_own);
}

/* The first byte shows most files to be no results, before a line of any length is read. */
static bool opens_with_object(FILE *stream) {
    int first = ungetc(getc(stream), stream);
    return first == '{' || first == EOF;
}

bool results_scan(ResultFile *file, Error *err) {
    file->places = calloc(file->requests->count, sizeof *file->places);
    if (!file->places)
        return error_no_memory(err);
    Scan scan = {.file = file, .number = 1};
    snprintf(scan.opening, sizeof scan.opening, "{\"%s%.*s",
             file->requests->is_openai ? OPENAI_RESULT_KEY "\": \"" OPENAI_RESULT_PREFIX : STAMP_KEY "\": \"",
             STAMP_OPTIONS_SIZE, stamp_text((ResultStamp){.options = file->options}).text);
    char *text = NULL;
    size_t capacity = 0;
    bool ok = opens_with_object(file->stream) || refuse_line(&scan, err);
    for (ssize_t size; ok && (size = getline(&text, &capacity, file->stream)) > 0; scan.number++) {
        if (text[size - 1] != '\n' || (size_t)size > MAX_LINE_BYTES) {
            ok = (text[size - 1] != '\n' && is_torn(&scan, text)) || refuse_line(&scan, err);
        } else {
            ok = take_line(&scan, (Span){text, (size_t)size}, err);
            file->size += (uint64_t)size;
        }
    }
    if (ok && !feof(file->stream))
        ok = error_runtime(err, "cannot read %s: %s", file->path, strerror(errno));
    free(text);
    return ok && (scan.has_own || !scan.stray || refuse_input(&scan, scan.stray, err));
}
