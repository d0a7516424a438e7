#include "cli/batch/requests.h"

#include "cli/batch/openai.h"
#include "common/lines.h"

#include <stdlib.h>

static bool list_lines(Bytes text, const char *name, RequestFile *out, Error *err) {
    Lines lines;
    if (!lines_start(text, name, &lines, err))
        return false;
    ByteBuffer list = {0};
    bool ok = true;
    for (const char *next; ok && (next = lines_next(&lines));) {
        RequestLine line = {next, lines.number};
        ok = buffer_append(&list, (Span){(const char *)&line, sizeof line}, err);
    }
    *out = (RequestFile){.lines = (RequestLine *)list.data, .count = list.size / sizeof(RequestLine)};
    return ok;
}

/* `seen` has the number of the line for each id so far. */
static bool check_openai_line(RequestLine line, json_t *seen, Error *err) {
    OpenaiLine parsed;
    bool ok = openai_line_read(line.text, &parsed, err);
    const char *id = json_string_value(parsed.custom_id);
    const json_t *earlier = ok ? json_object_get(seen, id) : NULL;
    if (earlier)
        ok = error_input(err, "its custom_id is also that of line %d. Give each line its own",
                         (int)json_integer_value(earlier));
    ok = ok && (json_object_set_new(seen, id, json_integer(line.number)) == 0 || error_no_memory(err));
    openai_line_free(&parsed);
    return ok;
}

static bool check_openai_lines(const RequestFile *file, const char *name, Error *err) {
    json_t *seen = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < file->count; i++)
        ok = check_openai_line(file->lines[i], seen, err) ||
             error_context(err, "%s line %d", name, file->lines[i].number);
    json_decref(seen);
    return ok;
}

bool requests_read(Bytes text, const char *name, RequestFile *out, Error *err) {
    if (!list_lines(text, name, out, err))
        return false;
    if (out->count == 0)
        return error_input(err, "%s has no requests. Write one on each line: {\"prompt\": \"Hello\"}", name);
    for (size_t i = 0; i < out->count && !openai_line_recognize(out->lines[i].text, &out->is_openai);)
        i++;
    return !out->is_openai || check_openai_lines(out, name, err);
}
