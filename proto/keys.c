#include "proto/keys.h"

#include "common/file.h"
#include "common/lines.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <zmq.h>

enum { Z85_BYTES = 41 };

#define MAX_FILE_BYTES MIB

/* ---- One key ---- */

static bool no_curve(Error *err) {
    return error_runtime(err, "this ZeroMQ cannot encrypt; install one that is built with libsodium");
}

bool key_generate(Key *secret, Error *err) {
    char public_text[Z85_BYTES], secret_text[Z85_BYTES];
    return (zmq_curve_keypair(public_text, secret_text) == 0 && zmq_z85_decode(secret->bytes, secret_text)) ||
           no_curve(err);
}

bool key_public(const Key *secret, Key *out, Error *err) {
    char public_text[Z85_BYTES], secret_text[Z85_BYTES];
    zmq_z85_encode(secret_text, secret->bytes, sizeof secret->bytes);
    return (zmq_curve_public(public_text, secret_text) == 0 && zmq_z85_decode(out->bytes, public_text)) ||
           no_curve(err);
}

/* Not ZeroMQ's Z85, which has the characters that start comments and trouble shells. */
KeyHex key_hex(const Key *key) {
    KeyHex out;
    for (size_t i = 0; i < sizeof key->bytes; i++)
        snprintf(out.text + 2 * i, 3, "%02x", key->bytes[i]);
    return out;
}

static bool parse_key(const char *text, Key *out) {
    size_t digits = 2 * sizeof out->bytes;
    if (strspn(text, "0123456789abcdefABCDEF") != digits || text[digits])
        return false;
    for (size_t i = 0; i < sizeof out->bytes; i++)
        out->bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}

const char *role_name(Role role) {
    return role == ROLE_WORKER ? "worker" : role == ROLE_ADMIN ? "admin" : "client";
}

Role keys_role(const ServerKeys *keys, const Key *key) {
    unsigned roles = 0;
    for (size_t i = 0; i < keys->admission_count; i++)
        if (memcmp(&keys->admissions[i].key, key, sizeof *key) == 0)
            roles |= keys->admissions[i].role;
    return (Role)(roles & ROLE_ADMIN ? roles | ROLE_CLIENT : roles);
}

const char *keys_name(const ServerKeys *keys, const Key *key) {
    for (size_t i = 0; i < keys->admission_count; i++)
        if (memcmp(&keys->admissions[i].key, key, sizeof *key) == 0)
            return keys->admissions[i].name;
    return "";
}

/* ---- Text ---- */

typedef struct {
    ServerKeys own;
    bool has_coordinator;
    Key coordinator;
} Contents;

static bool admit(ServerKeys *keys, Admission admission, Error *err) {
    size_t count = keys->admission_count;
    if ((count & (count - 1)) == 0) {
        Admission *grown = realloc(keys->admissions, MAX(2 * count, 1) * sizeof *grown);
        if (!grown)
            return error_no_memory(err);
        keys->admissions = grown;
    }
    keys->admissions[keys->admission_count++] = admission;
    return true;
}

static bool set_once(bool *is_set, Key *field, Key key, Error *err) {
    if (*is_set)
        return error_input(err, "there is a key of this kind already; keep one");
    *is_set = true;
    *field = key;
    return true;
}

/* Any other comment is someone's own note, which must not reach a log. */
static void read_name(char *comment, char name[static KEY_NAME_BYTES]) {
    const char *file = line_trim(comment), *ending = strrchr(file, '.');
    if (ending && strcmp(ending, ".key") == 0 && !strpbrk(file, " \t") && ending - file < KEY_NAME_BYTES)
        snprintf(name, KEY_NAME_BYTES, "%.*s", (int)(ending - file), file);
}

static bool parse_line(char *line, Contents *out, Error *err) {
    Admission admission = {0};
    char *comment = strchr(line, '#');
    if (comment)
        read_name(comment + 1, admission.name);
    line[strcspn(line, "#")] = '\0';
    if (!*line)
        return true;
    char *equals = strchr(line, '=');
    Key key;
    if (!equals || !parse_key(line_trim(equals + 1), &key))
        return error_input(err,
                           "this is not KIND = 64 hexadecimal digits; use a file from `llm-cluster keygen`");
    *equals = '\0';
    const char *kind = line_trim(line);
    if (strcasecmp(kind, "secret") == 0)
        return set_once(&out->own.present, &out->own.secret, key, err);
    if (strcasecmp(kind, "coordinator") == 0)
        return set_once(&out->has_coordinator, &out->coordinator, key, err);
    admission.key = key;
    for (admission.role = ROLE_WORKER; admission.role <= ROLE_ADMIN; admission.role <<= 1)
        if (strcasecmp(kind, role_name(admission.role)) == 0)
            return admit(&out->own, admission, err);
    return error_input(err, "the kind of key must be secret, coordinator, worker, client or admin");
}

/* Frees `text`. */
static bool parse(Bytes text, const char *name, Contents *out, Error *err) {
    Lines lines;
    bool ok = lines_start(text, name, &lines, err);
    for (char *line; ok && (line = lines_next(&lines));)
        ok = parse_line(line, out, err) || error_context(err, "%s line %d", name, lines.number);
    explicit_bzero(text.data, text.size);
    free(text.data);
    return ok;
}

static bool is_given(const char *text) {
    return text && *text;
}

static const char *source_name(const char *path) {
    return is_given(path) ? path : "the key text";
}

static bool load(const char *path, const char *text, Contents *out, Error *err) {
    Bytes bytes;
    if (is_given(path) &&
        !(file_read_text(path, MAX_FILE_BYTES, &bytes, err) && parse(bytes, path, out, err)))
        return false;
    if (is_given(text)) {
        bytes = (Bytes){strdup(text), strlen(text)};
        if (!bytes.data)
            return error_no_memory(err);
        if (!parse(bytes, source_name(NULL), out, err))
            return false;
    }
    return out->own.present || (!is_given(path) && !is_given(text)) ||
           error_input(err, "%s has no secret key; use a file from `llm-cluster keygen`", source_name(path));
}

void keys_free_server(ServerKeys *keys) {
    free(keys->admissions);
    explicit_bzero(keys, sizeof *keys);
}

bool keys_load_server(const char *path, const char *text, ServerKeys *out, Error *err) {
    Contents contents = {0};
    bool ok =
        load(path, text, &contents, err) &&
        (!contents.has_coordinator ||
         error_input(err, "%s is a worker's or a client's key; give coordinator.key", source_name(path)));
    if (!ok)
        keys_free_server(&contents.own);
    *out = contents.own;
    return ok;
}

bool keys_load_credentials(const char *path, const char *text, Credentials *out, Error *err) {
    Contents contents = {0};
    bool ok =
        load(path, text, &contents, err) &&
        (!contents.own.present || contents.has_coordinator ||
         error_input(
             err, "%s is the coordinator's own key; give worker.key to a worker and client.key to a client",
             source_name(path)));
    *out = (Credentials){contents.own.present, contents.own.secret, contents.coordinator};
    keys_free_server(&contents.own);
    return ok;
}
