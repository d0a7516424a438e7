#include "common/settings/properties.h"

#include "common/file.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\f"

/* An odd number of backslashes ends it. */
static bool goes_on(const char *line, const char *end) {
    const char *at = end;
    while (at > line && at[-1] == '\\')
        at--;
    return (end - at) % 2;
}

static void join_continuations(Lines *lines, char *line) {
    for (char *end = line + strlen(line); goes_on(line, end);) {
        *--end = '\0';
        const char *ahead = lines->rest + strspn(lines->rest, BLANKS);
        const char *more = strchr("\r\n", *ahead) ? NULL : lines_next(lines);
        if (!more)
            return;
        size_t size = strlen(more);
        memmove(end, more, size + 1);
        line = end;
        end += size;
    }
}

enum { ESCAPE_BYTES = sizeof "\\u0000" - 1 };

/* The value of the \uXXXX at `at`; 0 for anything else. */
static uint16_t escaped_unit(const char *at) {
    char digits[5] = "";
    if (strncmp(at, "\\u", 2) == 0)
        memcpy(digits, at + 2, strnlen(at + 2, 4));
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (uint16_t)strtol(digits, NULL, 16) : 0;
}

/* A run of \uXXXX is a text in UTF-16. Passes it, and writes its UTF-8, which is shorter, at `*out`. */
static bool decode_units(const char **at, char **out, Error *err) {
    size_t count = 0;
    while (escaped_unit(*at + count * ESCAPE_BYTES))
        count++;
    uint16_t *units = calloc(count + 2, sizeof *units);
    if (!units)
        return error_no_memory(err);
    units[0] = 0xfeff; /* the byte-order mark */
    for (size_t i = 1; i <= count; i++, *at += ESCAPE_BYTES)
        units[i] = escaped_unit(*at);
    Bytes text = {(char *)units, (count + 1) * sizeof *units};
    bool ok = count > 0 && file_decode_text(&text, err);
    if (ok)
        *out = mempcpy(*out, text.data, text.size);
    free(text.data);
    return ok || error_input(err, "\\u is not followed by a character's code. Write \\\\ for a backslash");
}

static bool unescape(char *text, Error *err) {
    static const char LETTERS[] = "tnrf", MEANINGS[] = "\t\n\r\f";
    char *out = text;
    for (const char *at = text; *at;) {
        if (*at != '\\' || !at[1])
            *out++ = *at++;
        else if (at[1] != 'u') {
            const char *letter = strchr(LETTERS, at[1]);
            *out++ = *(letter ? &MEANINGS[letter - LETTERS] : &at[1]);
            at += 2;
        } else if (!decode_units(&at, &out, err))
            return false;
    }
    *out = '\0';
    return true;
}

bool properties_next(Lines *lines, Property *out, Error *err) {
    char *key = lines_next(lines);
    while (key && (*key == '#' || *key == '!'))
        key = lines_next(lines);
    *out = (Property){.line = lines->number};
    if (!key)
        return true;
    join_continuations(lines, key);
    char *end = key;
    while (!strchr("=:" BLANKS, *end))
        end += *end == '\\' && end[1] ? 2 : 1;
    char *value = end + strspn(end, BLANKS);
    value += *value == '=' || *value == ':';
    value = line_trim(value);
    *end = '\0';
    out->key = key = line_trim(key);
    out->value = value;
    return unescape(key, err) && unescape(value, err);
}
