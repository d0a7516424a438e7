#include "coordinator/http/key_list.h"

#include "common/lines.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.@"

enum { MAX_KEYS = 4096, SHORTEST_KEY = 16, LONGEST_KEY = 1023 };

typedef struct {
    unsigned char bytes[crypto_hash_sha256_BYTES];
} KeyDigest;

struct NamedKey {
    KeyDigest digest;
    const char *name, *secret;
    int line;
};

static KeyDigest digest_key(const char *key) {
    KeyDigest digest;
    crypto_hash_sha256(digest.bytes, (const unsigned char *)key, strlen(key));
    return digest;
}

static bool check_secret(const char *secret, Error *err) {
    size_t size = strlen(secret);
    for (size_t i = 0; i < size; i++)
        if (secret[i] <= ' ' || secret[i] > '~')
            return error_input(err, "the key has a character that a client cannot send; keep to ASCII");
    if (strchr("\"'", secret[0]))
        return error_input(err, "the key is in quotes; remove them");
    return (size >= SHORTEST_KEY && size <= LONGEST_KEY) ||
           error_input(err, "a key must have %d to %d characters; `openssl rand -hex 24` makes one",
                       SHORTEST_KEY, LONGEST_KEY);
}

static bool parse_line(char *line, NamedKey *out, Error *err) {
    char *rest;
    const char *name = strtok_r(line, BLANKS, &rest), *secret = strtok_r(NULL, BLANKS, &rest);
    const char *extra = secret ? strtok_r(NULL, BLANKS, &rest) : NULL;
    if (!secret || *secret == '#' || (extra && *extra != '#'))
        return error_input(err, "write a name, a space and a key");
    if (name[strspn(name, NAME_CHARACTERS)] || *name == '-' || strlen(name) >= sizeof(KeyName))
        return error_input(err,
                           "a name is up to %zu letters, digits and _.@-, and does not start with a dash",
                           sizeof(KeyName) - 1);
    *out = (NamedKey){.digest = digest_key(secret), .name = name, .secret = secret};
    return check_secret(secret, err);
}

static bool parse_lines(Lines lines, const char *path, KeyList *list, Error *err) {
    for (char *line; (line = lines_next(&lines));) {
        if (*line == '#')
            continue;
        if (list->count == MAX_KEYS)
            return error_input(err, "%s has more than the limit of %d keys", path, MAX_KEYS);
        NamedKey *key = &list->keys[list->count++];
        if (!parse_line(line, key, err))
            return error_context(err, "%s line %d", path, lines.number);
        key->line = lines.number;
    }
    return list->count > 0 ||
           error_input(err, "%s has no key; add a line with a name, a space and a key", path);
}

static bool check_whole(const NamedKey *last, const KeyList *in_force, const char *path, Error *err) {
    size_t size = strlen(last->secret);
    for (size_t i = 0; i < in_force->count; i++) {
        const char *known = in_force->keys[i].secret;
        if (strncmp(known, last->secret, size) == 0 && known[size])
            return error_input(err, "%s ends in the middle of a key; write it again", path);
    }
    return true;
}

static int compare_digests(const void *left, const void *right) {
    return memcmp(&((const NamedKey *)left)->digest, &((const NamedKey *)right)->digest, sizeof(KeyDigest));
}

static bool check_distinct(KeyList *list, const char *path, Error *err) {
    qsort(list->keys, list->count, sizeof *list->keys, compare_digests);
    for (const NamedKey *key = list->keys + 1, *before = list->keys; key < list->keys + list->count;
         before = key++)
        if (compare_digests(before, key) == 0 && strcmp(before->name, key->name) != 0)
            return error_input(err, "%s lines %d and %d give one key two names; remove one", path,
                               MIN(before->line, key->line), MAX(before->line, key->line));
    return true;
}

bool key_list_parse(Bytes text, const char *path, const KeyList *in_force, KeyList *out, Error *err) {
    *out = (KeyList){.keys = calloc(MAX_KEYS, sizeof(NamedKey)), .text = strdup(text.data)};
    bool may_be_cut = in_force && text.size > 0 && !strchr("\r\n", text.data[text.size - 1]);
    Lines lines;
    bool ok = ((out->keys && out->text) || error_no_memory(err)) &&
              lines_start((Bytes){out->text, text.size}, path, &lines, err) &&
              parse_lines(lines, path, out, err) &&
              (!may_be_cut || check_whole(&out->keys[out->count - 1], in_force, path, err)) &&
              check_distinct(out, path, err);
    if (!ok)
        key_list_free(out);
    return ok;
}

void key_list_free(KeyList *list) {
    free(list->keys);
    free(list->text);
    *list = (KeyList){0};
}

bool key_list_find(const KeyList *list, const char *guess, KeyName *out) {
    if (strnlen(guess, LONGEST_KEY + 1) > LONGEST_KEY)
        return false;
    KeyDigest digest = digest_key(guess);
    const NamedKey *found = NULL;
    for (size_t i = 0; i < list->count; i++)
        if (crypto_verify_32(digest.bytes, list->keys[i].digest.bytes) == 0)
            found = &list->keys[i];
    if (found)
        snprintf(out->text, sizeof out->text, "%s", found->name);
    return found != NULL;
}
