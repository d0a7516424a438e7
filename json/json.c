#include "json/json.h"

#include "common/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Jansson reads the value at the start of a text, and tells where that ends. */
#define FIRST_VALUE (JSON_ALLOW_NUL | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK)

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

static bool starts_with(Bytes text, const char *start) {
    return text.size >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

static void advance(Bytes *rest, size_t size) {
    *rest = (Bytes){rest->data + size, rest->size - size};
}

/* Moves past any of `bytes`, and tells whether there were some. */
static bool skip(Bytes *rest, const char *bytes) {
    size_t size = 0;
    while (size < rest->size && rest->data[size] && strchr(bytes, rest->data[size]))
        size++;
    advance(rest, size);
    return size > 0;
}

static bool stopped_because(const json_error_t *problem, const char *cause) {
    return strncmp(problem->text, cause, strlen(cause)) == 0;
}

static bool may_be_extra(const json_error_t *problem, JsonExtras extras) {
    return (extras >= JSON_HUGE_INTEGERS && stopped_because(problem, "too big")) ||
           (extras >= JSON_PYTHON_WORDS && stopped_because(problem, "invalid token"));
}

/* Moves a string, a number or a word to `out`, in a spelling that Jansson takes. False if there is none. */
static bool respell_scalar(Bytes *rest, JsonExtras extras, FILE *out) {
    static const char *const WORDS[][2] = {
        {"Infinity", "1e308"}, {"-Infinity", "-1e308"}, {"NaN", "\"NaN\""}};
    for (size_t i = 0; extras >= JSON_PYTHON_WORDS && i < COUNT_OF(WORDS); i++) {
        if (starts_with(*rest, WORDS[i][0])) {
            fputs(WORDS[i][1], out);
            advance(rest, strlen(WORDS[i][0]));
            return true;
        }
    }
    json_error_t problem;
    json_t *value = json_loadb(rest->data, rest->size, FIRST_VALUE, &problem);
    bool is_huge = !value && stopped_because(&problem, "too big");
    if (!value && !is_huge)
        return false;
    json_decref(value);
    fwrite(rest->data, 1, (size_t)problem.position, out);
    fputs(is_huge ? ".0" : "", out);
    advance(rest, (size_t)problem.position);
    return true;
}

/* Copies the text with its extras respelled, on the same lines. From any damage on, it is copied as it is.
 * The caller frees `out`, even on failure. */
static bool respell(Bytes rest, JsonExtras extras, Bytes *out, Error *err) {
    FILE *copy = open_memstream(&out->data, &out->size);
    if (!copy)
        return error_no_memory(err);
    for (const char *gap = rest.data; skip(&rest, " \t\r\n:,[]{}"); gap = rest.data) {
        fwrite(gap, 1, (size_t)(rest.data - gap), copy);
        if (!respell_scalar(&rest, extras, copy))
            break;
    }
    fwrite(rest.data, 1, rest.size, copy);
    bool is_whole = !ferror(copy);
    return (fclose(copy) == 0 && is_whole) || error_no_memory(err);
}

static bool refuse(Bytes text, const char *name, const json_error_t *problem, Error *err) {
    if (starts_with(text, "version https://git-lfs"))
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

static json_t *load(Bytes text, const char *name, const JsonRules *rules, Error *err) {
    size_t most_allocations =
        rules->most_values ? MOST_ALLOCATIONS_PER_VALUE * rules->most_values + 64 : SIZE_MAX;
    Feed feed = {text.data, text.size, 0, most_allocations, rules->most_containers, false};
    json_error_t problem;
    allocations = allocated_bytes = 0;
    json_t *value = json_load_callback(feed_jansson, &feed, JSON_ALLOW_NUL, &problem);
    if (feed.is_cut_off) {
        json_decref(value);
        (allocations > most_allocations ? too_many_values : too_many_containers)(name, rules, err);
        return NULL;
    }
    if (value && memchr(text.data, '\0', text.size)) { /* Jansson passes over one after a number or a word */
        json_decref(value);
        error_input(err, "%s is not valid JSON: it holds a NUL byte", name);
        return NULL;
    }
    if (value)
        return value;
    if (!may_be_extra(&problem, rules->extras)) {
        refuse(text, name, &problem, err);
        return NULL;
    }
    JsonRules strict = *rules;
    strict.extras = JSON_NO_EXTRAS;
    Bytes respelled = {0};
    if (respell(text, rules->extras, &respelled, err))
        value = load(respelled, name, &strict, err);
    free(respelled.data);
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
    return load((Bytes){(char *)text, size}, name, &(JsonRules){.extras = JSON_PYTHON_WORDS}, err);
}

json_t *json_parse_within(const char *text, size_t size, const char *name, JsonRules *rules, Error *err) {
    json_t *value = load((Bytes){(char *)text, size}, name, rules, err);
    if (!value || count_values(value, 0, name, rules, err))
        return value;
    json_decref(value);
    return NULL;
}

/* Takes a key or a value off the front of `rest`. As a real, no integer is too large. */
static json_t *take_value(Bytes *rest, Bytes *spelling) {
    json_error_t problem;
    json_t *value = json_loadb(rest->data, rest->size, FIRST_VALUE | JSON_DECODE_INT_AS_REAL, &problem);
    *spelling = (Bytes){rest->data, value ? (size_t)problem.position : 0};
    advance(rest, spelling->size);
    skip(rest, " \t\r\n:,");
    return value;
}

bool json_find_text(Bytes object, const char *key, Bytes *out, Error *err) {
    *out = (Bytes){object.data, 0};
    Bytes rest = object, spelling;
    skip(&rest, " \t\r\n{");
    bool ok = true;
    while (ok && starts_with(rest, "\"")) {
        json_t *name = take_value(&rest, &spelling);
        json_t *value = name ? take_value(&rest, &spelling) : NULL;
        ok = value != NULL;
        if (ok && strcmp(json_string_value(name), key) == 0)
            *out = spelling; /* of two with one key the last counts, as in the tree */
        json_decref(value);
        json_decref(name);
    }
    return ok || error_no_memory(err);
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
