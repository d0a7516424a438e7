#include "coordinator/http/port.h"

#include "common/file.h"
#include "common/log.h"
#include "proto/endpoint.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LEAST_SPARE_CONNECTIONS = 128, MOST_SPARE_CONNECTIONS = 1024 };
enum { OTHER_DESCRIPTORS = 512, KEEPALIVE_SECONDS = 15, KEEPALIVE_PROBES = 3 };

static bool has_keys(const Settings *settings) {
    return settings->api_key[0] || settings->api_key_file[0];
}

static bool has_guards(const Settings *settings) {
    return has_keys(settings) || settings->tls_cert[0] || settings->tls_key[0];
}

static bool check_api_key(const char *key, Error *err) {
    for (; *key; key++)
        if (*key <= ' ' || *key > '~')
            return error_input(err,
                               "--api-key holds a space, a line ending or a character beyond ASCII, which "
                               "a client cannot send; remove it");
    return true;
}

static bool read_pem(const char *flag, const char *path, const char *label, Bytes *out, Error *err) {
    if (!*path)
        return error_input(err, "--tls-cert and --tls-key go together; add %s", flag);
    if (!file_read_text(path, MIB, out, err))
        return error_context(err, "%s", flag);
    if (strstr(out->data, "ENCRYPTED PRIVATE KEY") || strstr(out->data, "Proc-Type: 4,ENCRYPTED"))
        return error_input(err, "%s: %s needs a passphrase; save it without one, with `openssl pkey`", flag,
                           path);
    char ending[32];
    snprintf(ending, sizeof ending, "%s-----", label);
    return strstr(out->data, ending) ||
           error_input(err, "%s: %s holds no %s in PEM form; name the file that does", flag, path, label);
}

static bool read_tls(Port *port, const Settings *settings, Error *err) {
    return (!settings->tls_cert[0] && !settings->tls_key[0]) ||
           (read_pem("--tls-cert", settings->tls_cert, "CERTIFICATE", &port->certificate, err) &&
            read_pem("--tls-key", settings->tls_key, "PRIVATE KEY", &port->key, err));
}

static bool set_option(int descriptor, int level, int option, int value) {
    return setsockopt(descriptor, level, option, &value, sizeof value) == 0;
}

/* Returns 0 or an errno. Connections inherit the keep-alive, which finds clients whose host has gone. */
static int listen_on(const Endpoint *endpoint, int *out) {
    char service[16];
    snprintf(service, sizeof service, "%d", endpoint->port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM},
                    *address;
    if (getaddrinfo(endpoint->place, service, &hints, &address) != 0)
        return EADDRNOTAVAIL;
    int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool ok = descriptor >= 0 && set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, 1) &&
              set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1) &&
              set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS) &&
              set_option(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS) &&
              set_option(descriptor, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES) &&
              bind(descriptor, address->ai_addr, address->ai_addrlen) == 0 &&
              listen(descriptor, SOMAXCONN) == 0;
    int failure = ok ? 0 : errno;
    freeaddrinfo(address);
    if (ok)
        *out = descriptor;
    else if (descriptor >= 0)
        close(descriptor);
    return failure;
}

/* A second coordinator on a host has an address of its own, and may never have been meant to serve HTTP. */
static bool is_optional(const Settings *settings) {
    return settings->origins[SETTING_HTTP] == ORIGIN_DEFAULT && !has_guards(settings) &&
           strcmp(settings->coordinator, ENDPOINT_DEFAULT) != 0;
}

static bool report_failure(const Settings *settings, int failure, Error *err) {
    if (failure == EADDRINUSE && is_optional(settings)) {
        log_line("warning: HTTP is off, because %s is already in use. Give --http another address, or off",
                 settings->http);
        return true;
    }
    return error_input(err, "cannot serve HTTP on %s: %s; give --http another address, or off",
                       settings->http,
                       failure == EADDRINUSE      ? "it is already in use"
                       : failure == EADDRNOTAVAIL ? "it is not an address of this host"
                                                  : strerror(failure));
}

static void make_room(Port *port, int wanted) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    int room = (int)MIN(limit.rlim_cur, INT_MAX) - OTHER_DESCRIPTORS;
    port->max_connections = MIN(wanted, MAX(room - LEAST_SPARE_CONNECTIONS, 1));
    port->spare_connections =
        MIN(MAX(room - port->max_connections, LEAST_SPARE_CONNECTIONS), MOST_SPARE_CONNECTIONS);
    if (port->max_connections < wanted)
        log_line("warning: HTTP takes %d connections and not %d, because only %llu files may be open. Raise "
                 "`ulimit -n`, or lower --max-connections",
                 port->max_connections, wanted, (unsigned long long)limit.rlim_cur);
}

static void warn_of_exposure(const Port *port, const Settings *settings) {
    if (!has_keys(settings))
        log_line("warning: anyone who can reach %s can use the model. Set LLM_API_KEY, unless something in "
                 "front checks callers",
                 port->url);
    else if (!port->key.data)
        log_line("warning: the API key and prompts reach %s unencrypted. Add --tls-cert and --tls-key",
                 port->url);
}

bool port_open(Port *port, const Settings *settings, Error *err) {
    *port = (Port){.descriptor = -1};
    if (strcasecmp(settings->http, "off") == 0) {
        if (has_guards(settings))
            log_line(
                "warning: --api-key, --api-key-file, --tls-cert and --tls-key do nothing with --http off");
        return true;
    }
    Endpoint endpoint;
    if (strstr(settings->http, "://") || !endpoint_parse(settings->http, &endpoint, err))
        return error_input(err, "--http is \"%s\"; write HOST:PORT, [IPV6]:PORT or off", settings->http);
    bool is_local;
    if (!check_api_key(settings->api_key, err) || !read_tls(port, settings, err))
        return false;
    if (!endpoint_resolve(&endpoint, &is_local, err))
        return error_context(err, "--http");
    int failure = listen_on(&endpoint, &port->descriptor);
    if (failure)
        return report_failure(settings, failure, err);
    snprintf(port->url, sizeof port->url, "http%s%.270s", port->key.data ? "s" : "",
             strstr(endpoint.url, "://"));
    make_room(port, settings->max_connections);
    if (!is_local)
        warn_of_exposure(port, settings);
    return true;
}

void port_close(Port *port) {
    if (port->descriptor >= 0)
        close(port->descriptor);
    free(port->certificate.data);
    free(port->key.data);
    *port = (Port){.descriptor = -1};
}
