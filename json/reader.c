#include "json/reader.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_KEY_BYTES = 128 }; /* of the spellings that our own code asks for */

typedef struct {
    const json_t *value;
    const char *key; /* the spelling found, or else the first */
    int key_length;
} Found;

static Found find(const ConfigReader *reader, const char *keys) {
    for (const char *key = keys; *key;) {
        size_t length = strcspn(key, " ");
        char name[MAX_KEY_BYTES];
        snprintf(name, sizeof name, "%.*s", (int)length, key);
        const json_t *value = json_member(reader->object, name);
        if (value)
            return (Found){value, key, (int)length};
        key += length + (key[length] == ' ');
    }
    return (Found){NULL, keys, (int)strcspn(keys, " ")};
}

const json_t *key_find(const ConfigReader *reader, const char *keys) {
    return find(reader, keys).value;
}

static double absent(ConfigReader *reader, Found found, double fallback) {
    if (fallback != KEY_REQUIRED)
        return fallback;
    key_fail(reader, "\"%.*s\" is missing. Use the config that came with the weights", found.key_length,
             found.key);
    return 1;
}

int key_integer(ConfigReader *reader, const char *keys, int fallback, int least, int most) {
    Found found = find(reader, keys);
    if (!found.value)
        return (int)absent(reader, found, fallback);
    double number = json_number_value(found.value);
    if (json_is_number(found.value) && number == floor(number) && number >= least && number <= most)
        return (int)number;
    key_fail(reader, "\"%.*s\" must be a whole number from %d to %d", found.key_length, found.key, least,
             most);
    return 1;
}

double key_positive(ConfigReader *reader, const char *keys, double fallback, bool zero) {
    Found found = find(reader, keys);
    if (!found.value)
        return absent(reader, found, fallback);
    double number = json_number_value(found.value);
    if (json_is_number(found.value) && number < 1e30 && (number > 0 || (zero && number == 0)))
        return number;
    key_fail(reader, "\"%.*s\" must be a finite number %s", found.key_length, found.key,
             zero ? "of 0 or more" : "above 0");
    return 1;
}

bool key_flag(ConfigReader *reader, const char *keys, bool fallback) {
    Found found = find(reader, keys);
    if (found.value && !json_is_boolean(found.value))
        key_fail(reader, "\"%.*s\" must be true or false", found.key_length, found.key);
    return found.value ? json_is_true(found.value) : fallback;
}

const char *key_text(ConfigReader *reader, const char *keys, const char *fallback) {
    Found found = find(reader, keys);
    if (found.value && !json_is_string(found.value))
        key_fail(reader, "\"%.*s\" must be a string", found.key_length, found.key);
    return json_is_string(found.value) ? json_string_value(found.value) : fallback;
}
