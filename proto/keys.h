/* CURVE keys, and the text that holds them. Each line is `KIND = 64 hexadecimal digits`:
 *
 *     secret        the owner's own
 *     coordinator   in a worker's or a client's file, the coordinator's public key
 *     worker        in the coordinator's, a public key that may join as a replica; any number of them
 *     client        likewise, one that may send requests
 *     admin         likewise, one that may also change what `serve` runs
 *
 * No message here repeats any of the text. */
#pragma once

#include "common/error.h"

/* Holds such text for a program that llm-cluster starts, since anyone can read a command line. */
#define KEYS_VARIABLE "LLM_LAUNCH_KEYS"

enum { KEY_NAME_BYTES = 64 };

typedef struct {
    uint8_t bytes[32];
} Key;

typedef struct {
    char text[2 * sizeof(Key) + 1];
} KeyHex;

typedef enum {
    ROLE_WORKER = 1,
    ROLE_CLIENT = 2,
    ROLE_ANY = ROLE_WORKER | ROLE_CLIENT, /* all that an address without keys allows */
    ROLE_ADMIN = 4,
} Role;

typedef struct {
    Key key;
    Role role;
    char name[KEY_NAME_BYTES]; /* from keygen's comment "# NAME.key", or empty */
} Admission;

/* The coordinator's. */
typedef struct {
    bool present;
    Key secret;
    Admission *admissions;
    size_t admission_count;
} ServerKeys;

/* A worker's or a client's. */
typedef struct {
    bool present;
    Key secret, coordinator;
} Credentials;

/* Both read `path` and then `text`. Either may be NULL or empty; with neither, `present` is false. */
bool keys_load_server(const char *path, const char *text, ServerKeys *out, Error *err);
bool keys_load_credentials(const char *path, const char *text, Credentials *out, Error *err);

void keys_free_server(ServerKeys *keys);

/* What a public key may do; 0 for nothing. */
Role keys_role(const ServerKeys *keys, const Key *key);

/* What a public key is called; empty if it has no name. */
const char *keys_name(const ServerKeys *keys, const Key *key);

bool key_generate(Key *secret, Error *err);
bool key_public(const Key *secret, Key *out, Error *err);
KeyHex key_hex(const Key *key);

/* "worker", "client" or "admin". */
const char *role_name(Role role);
