#include "common/lines.h"

#include "common/file.h"

#include <string.h>

bool lines_start(Bytes text, const char *name, Lines *out, Error *err) {
    if (strlen(text.data) != text.size)
        return error_input(err, "%s holds NUL bytes. Save it as UTF-8 text", name);
    *out = (Lines){.rest = text.data};
    return true;
}

char *lines_next(Lines *lines) {
    while (*lines->rest) {
        char *line = lines->rest, *end = line + strcspn(line, "\r\n");
        lines->rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
        lines->number++;
        *end = '\0';
        line = line_trim(line + file_mark_size(line));
        if (*line)
            return line;
    }
    return NULL;
}

/* The bytes that a blank takes at the start or the end of text[0..size), or 0. */
static size_t blank_size(const char *text, size_t size, bool at_end) {
    static const char *const BLANKS[] = {" ", "\t", "\xc2\xa0"};
    for (size_t i = 0; i < COUNT_OF(BLANKS); i++) {
        size_t length = strlen(BLANKS[i]);
        if (length <= size && memcmp(at_end ? text + size - length : text, BLANKS[i], length) == 0)
            return length;
    }
    return 0;
}

char *line_trim(char *line) {
    size_t size = strlen(line), blank;
    while ((blank = blank_size(line, size, true)))
        size -= blank;
    line[size] = '\0';
    for (; (blank = blank_size(line, size, false)); size -= blank)
        line += blank;
    return line;
}
