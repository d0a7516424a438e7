#include "common/properties.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\f"

enum { HIGH_SURROGATE = 0xd800, LOW_SURROGATE = 0xdc00, SURROGATE_MASK = 0xfc00 };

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

/* Passes \uXXXX. */
static bool read_unit(const char **at, long *out) {
    char digits[5] = "";
    if (strncmp(*at, "\\u", 2) != 0)
        return false;
    memcpy(digits, *at + 2, strnlen(*at + 2, 4));
    *out = strtol(digits, NULL, 16);
    *at += 2 + strlen(digits);
    return strspn(digits, "0123456789abcdefABCDEF") == 4;
}

static bool read_code(const char **at, long *out) {
    long low;
    if (!read_unit(at, out) || *out == 0 || (*out & SURROGATE_MASK) == LOW_SURROGATE)
        return false;
    if ((*out & SURROGATE_MASK) != HIGH_SURROGATE)
        return true;
    if (!read_unit(at, &low) || (low & SURROGATE_MASK) != LOW_SURROGATE)
        return false;
    *out = 0x10000 + ((*out - HIGH_SURROGATE) << 10) + (low - LOW_SURROGATE);
    return true;
}

static char *write_utf8(char *out, long code) {
    static const int LEADS[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(LEADS[more] | code >> 6 * more);
    while (more-- > 0)
        *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

static bool unescape(char *text, Error *err) {
    static const char LETTERS[] = "tnrf", MEANINGS[] = "\t\n\r\f";
    char *out = text;
    for (const char *at = text; *at;) {
        long code;
        if (*at != '\\' || !at[1])
            *out++ = *at++;
        else if (at[1] != 'u') {
            const char *letter = strchr(LETTERS, at[1]);
            *out++ = *(letter ? &MEANINGS[letter - LETTERS] : &at[1]);
            at += 2;
        } else if (read_code(&at, &code))
            out = write_utf8(out, code);
        else
            return error_input(err, "\\u is not followed by a character's code. Write \\\\ for a backslash");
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
