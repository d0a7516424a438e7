#include "json/json.h"

#include "common/file.h"

#include <stdlib.h>
#include <string.h>

/* Each respelling makes Jansson start again. This bounds the bytes that it reads twice, beyond a few passes
 * that a text of any size may have. */
#define MAX_REREAD_BYTES (8 * MIB)
enum { FREE_PASSES = 4 };

/* An object, with its table, the table's growth, its key and its place in the parent. */
enum { MOST_ALLOCATIONS_PER_VALUE = 6 };

/* Only lists and objects can ask for more memory than this for each byte of their text. */
enum { MOST_MEMORY_PER_BYTE = 32, MOST_MEMORY_PER_CONTAINER = 512 };

/* ---- One pass of Jansson ---- */

/* Parsed JSON can take a hundred times the memory of its text, and Jansson has no limit of its own. So its
 * allocations are counted, and it is given no more text once they are too many. */
static _Thread_local size_t allocations, allocated_bytes;

static void *count_allocation(size_t size) {
    allocations++;
    allocated_bytes += size;
    return malloc(size);
}

__attribute__((constructor)) static void start_counting(void) {
    json_set_alloc_funcs(count_allocation, free);
}

typedef struct {
    const char *rest;
    size_t size, given;
    size_t most_allocations, most_containers;
    bool is_cut_off;
} Feed;

static size_t feed_jansson(void *buffer, size_t capacity, void *context) {
    Feed *feed = context;
    size_t most_bytes =
        MOST_MEMORY_PER_BYTE * feed->given + MOST_MEMORY_PER_CONTAINER * feed->most_containers;
    feed->is_cut_off =
        allocations > feed->most_allocations || (feed->most_containers && allocated_bytes > most_bytes);
    size_t size = feed->is_cut_off ? 0 : MIN(capacity, feed->size);
    if (size > 0) {
        memcpy(buffer, feed->rest, size);
        feed->rest += size;
        feed->size -= size;
        feed->given += size;
    }
    return size;
}

/* ---- What Jansson stops at ---- */

/* The bytes from `begin` to `end` are to become `with`, which is NULL where nothing would help. */
typedef struct {
    size_t begin, end;
    const char *with;
} Respelling;

static bool stopped_because(const json_error_t *problem, const char *cause) {
    return strncmp(problem->text, cause, strlen(cause)) == 0;
}

static Respelling find_respelling(Bytes text, const json_error_t *problem, JsonExtras extras) {
    static const char *const WORDS[][2] = {{"Infinity", "1e308"}, {"NaN", "\"NaN\""}};
    size_t at = MIN((size_t)problem->position, text.size);
    if (extras >= JSON_HUGE_INTEGERS && stopped_because(problem, "too big"))
        return (Respelling){at, at, ".0"};
    if (extras < JSON_PYTHON_WORDS || !stopped_because(problem, "invalid token"))
        return (Respelling){0};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        /* Jansson stops after the word, or after a minus sign before it. */
        size_t length = strlen(WORDS[i][0]), end = at > 0 && text.data[at - 1] == '-' ? at + length : at;
        if (end >= length && end <= text.size && memcmp(text.data + end - length, WORDS[i][0], length) == 0)
            return (Respelling){end - length, end, WORDS[i][1]};
    }
    return (Respelling){0};
}

/* Points `text` at a new `*copy`, and frees the one before. */
static bool respell(Bytes *text, char **copy, Respelling change, Error *err) {
    size_t added = strlen(change.with), after = text->size - change.end;
    char *fresh = malloc(change.begin + added + after);
    if (!fresh)
        return error_no_memory(err);
    memcpy(mempcpy(mempcpy(fresh, text->data, change.begin), change.with, added), text->data + change.end,
           after);
    free(*copy);
    *copy = fresh;
    *text = (Bytes){fresh, change.begin + added + after};
    return true;
}

static bool refuse(Bytes text, const char *name, const json_error_t *problem, Error *err) {
    static const char LFS[] = "version https://git-lfs";
    if (text.size >= strlen(LFS) && memcmp(text.data, LFS, strlen(LFS)) == 0)
        return error_input(err, "%s is a Git LFS pointer, not the file itself. Run `git lfs pull`", name);
    if (text.size > 0 && memchr(text.data, '\n', text.size))
        return error_input(err, "%s is not valid JSON: %s, on line %d", name, problem->text, problem->line);
    return error_input(err, "%s is not valid JSON: %s", name, problem->text);
}

static bool too_many_values(const char *name, const JsonRules *rules, Error *err) {
    return error_input(err, "%s has more than the limit of %zu JSON values. Send fewer", name,
                       rules->most_values);
}

static bool too_many_containers(const char *name, const JsonRules *rules, Error *err) {
    return error_input(err, "%s has more than the limit of %zu lists and objects", name,
                       rules->most_containers);
}

/* With `used`, it reads only the first value, which may be of any type, and tells how many bytes that took.
 */
static json_t *load(Bytes text, const char *name, const JsonRules *rules, size_t *used, Error *err) {
    size_t flags = JSON_ALLOW_NUL | (used ? JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK : 0);
    size_t first_size = text.size;
    size_t reread_left = MAX_REREAD_BYTES + FREE_PASSES * text.size;
    size_t most_allocations =
        rules->most_values ? MOST_ALLOCATIONS_PER_VALUE * rules->most_values + 64 : SIZE_MAX;
    char *copy = NULL;
    json_t *value = NULL;
    for (bool again = true; again;) {
        Feed feed = {text.data, text.size, 0, most_allocations, rules->most_containers, false};
        json_error_t problem;
        allocations = allocated_bytes = 0;
        value = json_load_callback(feed_jansson, &feed, flags, &problem);
        if (value && used)
            *used = (size_t)problem.position + first_size - text.size;
        if (value && !feed.is_cut_off)
            break;
        json_decref(value);
        value = NULL;
        Respelling change = find_respelling(text, &problem, rules->extras);
        if (feed.is_cut_off)
            again =
                (allocations > most_allocations ? too_many_values : too_many_containers)(name, rules, err);
        else if (!change.with)
            again = refuse(text, name, &problem, err);
        else if (text.size > reread_left)
            again = error_input(err, "%s has too many numbers that are not finite or are past 64 bits", name);
        else {
            reread_left -= text.size;
            again = respell(&text, &copy, change, err);
        }
    }
    free(copy);
    return value;
}

/* ---- Limits ---- */

/* `depth` counts the lists and objects around `value`. */
static bool count_values(json_t *value, int depth, const char *name, JsonRules *rules, Error *err) {
    if (++rules->values > rules->most_values)
        return too_many_values(name, rules, err);
    bool is_container = json_is_array(value) || json_is_object(value);
    if (is_container && ++rules->containers > rules->most_containers && rules->most_containers)
        return too_many_containers(name, rules, err);
    if (is_container && depth == rules->most_depth)
        return error_input(err, "%s nests deeper than the limit of %d", name, rules->most_depth);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!count_values(json_array_get(value, i), depth + 1, name, rules, err))
            return false;
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        if (!count_values(json_object_iter_value(at), depth + 1, name, rules, err))
            return false;
    return true;
}

json_t *json_parse(const char *text, size_t size, const char *name, Error *err) {
    return load((Bytes){(char *)text, size}, name, &(JsonRules){.extras = JSON_PYTHON_WORDS}, NULL, err);
}

json_t *json_parse_within(const char *text, size_t size, const char *name, JsonRules *rules, Error *err) {
    json_t *value = load((Bytes){(char *)text, size}, name, rules, NULL, err);
    if (!value || count_values(value, 0, name, rules, err))
        return value;
    json_decref(value);
    return NULL;
}

/* Moves `rest` past white space and the punctuation between an object's keys and values. */
static void skip_punctuation(Bytes *rest) {
    while (rest->size > 0 && strchr(" \t\r\n:,", *rest->data)) {
        rest->data++;
        rest->size--;
    }
}

/* Takes a key or a value off the front of `rest`. */
static json_t *take_value(Bytes *rest, Bytes *spelling, Error *err) {
    *spelling = (Bytes){rest->data, 0};
    json_t *value = load(*rest, "the JSON", &(JsonRules){.extras = JSON_HUGE_INTEGERS}, &spelling->size, err);
    *rest = (Bytes){rest->data + spelling->size, rest->size - spelling->size};
    skip_punctuation(rest);
    return value;
}

bool json_find_text(Bytes object, const char *key, Bytes *out, Error *err) {
    *out = (Bytes){object.data, 0};
    skip_punctuation(&object);
    Bytes rest = {object.data + 1, object.size - 1}, spelling;
    skip_punctuation(&rest);
    bool ok = true;
    while (ok && *rest.data == '"') {
        json_t *name = take_value(&rest, &spelling, err);
        json_t *value = name ? take_value(&rest, &spelling, err) : NULL;
        ok = value != NULL;
        if (ok && strcmp(json_string_value(name), key) == 0)
            *out = spelling; /* of two with one key the last counts, as in the tree */
        json_decref(value);
        json_decref(name);
    }
    return ok;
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
