#include "json/json.h"

#include "common/file.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Hands Jansson the text with Python's extras respelled. A respelling never adds a line. */
typedef struct {
    const char *at, *end;
    const char *token_end; /* the bytes up to here pass unchanged */
    const char *pending;   /* then these follow */
} Respeller;

static const char *string_end(const char *at, const char *end) {
    for (at++; at < end && *at != '"'; at++)
        at += *at == '\\' && at + 1 < end;
    return at < end ? at + 1 : end;
}

static bool is_word_byte(char byte) {
    return isalnum((unsigned char)byte) || byte == '-' || byte == '+' || byte == '.';
}

static bool is_huge_integer(const char *word, size_t length) {
    for (size_t i = word[0] == '-'; i < length; i++)
        if (!isdigit((unsigned char)word[i]))
            return false;
    char digits[24] = {0};
    if (length >= sizeof digits)
        return true;
    memcpy(digits, word, length);
    errno = 0;
    (void)strtoll(digits, NULL, 10);
    return errno == ERANGE;
}

static void next_token(Respeller *in) {
    static const char *const WORDS[][2] = {
        {"Infinity", "1e308"}, {"-Infinity", "-1e308"}, {"NaN", "\"NaN\""}};
    if (!is_word_byte(*in->at)) {
        in->token_end = *in->at == '"' ? string_end(in->at, in->end) : in->at + 1;
        return;
    }
    for (in->token_end = in->at; in->token_end < in->end && is_word_byte(*in->token_end);)
        in->token_end++;
    size_t length = (size_t)(in->token_end - in->at);
    if (is_huge_integer(in->at, length))
        in->pending = ".0";
    for (size_t i = 0; i < COUNT_OF(WORDS); i++)
        if (length == strlen(WORDS[i][0]) && memcmp(in->at, WORDS[i][0], length) == 0) {
            in->at = in->token_end;
            in->pending = WORDS[i][1];
            return;
        }
}

static size_t respell(void *buffer, size_t capacity, void *context) {
    Respeller *in = context;
    char *out = buffer;
    size_t size = 0;
    while (size < capacity) {
        if (in->at < in->token_end)
            out[size++] = *in->at++;
        else if (*in->pending)
            out[size++] = *in->pending++;
        else if (in->at < in->end)
            next_token(in);
        else
            break;
    }
    return size;
}

json_t *json_parse(const char *text, size_t size, const char *name, Error *err) {
    static const char LFS[] = "version https://git-lfs";
    Respeller in = {.at = text, .end = text + size, .token_end = text, .pending = ""};
    json_error_t problem;
    json_t *value = json_load_callback(respell, &in, JSON_ALLOW_NUL, &problem);
    if (value)
        return value;
    if (size >= strlen(LFS) && memcmp(text, LFS, strlen(LFS)) == 0)
        error_input(err, "%s is a Git LFS pointer, not the file itself. Run `git lfs pull`", name);
    else if (memchr(text, '\n', size))
        error_input(err, "%s is not valid JSON: %s, on line %d", name, problem.text, problem.line);
    else
        error_input(err, "%s is not valid JSON: %s", name, problem.text);
    return NULL;
}

json_t *json_read_object(const char *path, size_t limit, Error *err) {
    Bytes text;
    if (!file_read_text(path, limit, &text, err))
        return NULL;
    json_t *value = json_parse(text.data, text.size, path, err);
    free(text.data);
    if (value && !json_is_object(value)) {
        error_input(err, "%s must hold a JSON object, {...}", path);
        json_decref(value);
        return NULL;
    }
    return value;
}

json_t *json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}
