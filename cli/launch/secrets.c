#include "cli/launch/secrets.h"

#include <stdio.h>
#include <string.h>

static void add_line(char *text, size_t size, const char *kind, const Key *key) {
    size_t used = strlen(text);
    snprintf(text + used, size - used, "%s=%s\n", kind, key_hex(key).text);
}

static bool add_holder(Secrets *out, Role role, const Key *coordinator, Error *err) {
    Key secret, public_key;
    if (!key_generate(&secret, err) || !key_public(&secret, &public_key, err))
        return false;
    char *text = role == ROLE_WORKER ? out->worker : out->client;
    add_line(text, sizeof out->worker, "secret", &secret);
    add_line(text, sizeof out->worker, "coordinator", coordinator);
    add_line(out->coordinator, sizeof out->coordinator, role_name(role), &public_key);
    return true;
}

/* The coordinator's own key is new too, and our client, on the address that needs none, has none. */
static bool make_for_replicas_alone(Secrets *out, Error *err) {
    Key secret, coordinator;
    if (!key_generate(&secret, err) || !key_public(&secret, &coordinator, err))
        return false;
    add_line(out->coordinator, sizeof out->coordinator, "secret", &secret);
    return add_holder(out, ROLE_WORKER, &coordinator, err);
}

bool secrets_make(const Settings *coordinator_settings, Secrets *out, Error *err) {
    *out = (Secrets){0};
    const char *key_file = coordinator_settings->key_file;
    if (!*key_file && coordinator_settings->replica_address[0])
        return make_for_replicas_alone(out, err);
    ServerKeys keys;
    if (!keys_load_server(key_file, NULL, &keys, err))
        return false;
    Key coordinator;
    bool ok = !keys.present || (key_public(&keys.secret, &coordinator, err) &&
                                add_holder(out, ROLE_WORKER, &coordinator, err) &&
                                add_holder(out, ROLE_CLIENT, &coordinator, err));
    keys_free_server(&keys);
    return ok;
}
