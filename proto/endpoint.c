#include "proto/endpoint.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_." DIGITS
#define FORMS "write HOST:PORT, [IPV6]:PORT or ipc://PATH"

enum { SCHEME_BYTES = sizeof "tcp://" - 1, MAX_PORT = 65535 };

static void write_url(Endpoint *endpoint) {
    char *url = endpoint->url;
    if (endpoint->kind == ENDPOINT_IPC)
        snprintf(url, sizeof endpoint->url, "ipc://%s", endpoint->place);
    else if (endpoint->kind == ENDPOINT_IPV6)
        snprintf(url, sizeof endpoint->url, "tcp://[%s]:%d", endpoint->place, endpoint->port);
    else
        snprintf(url, sizeof endpoint->url, "tcp://%s:%d", endpoint->place, endpoint->port);
}

static bool parse_path(const char *path, Endpoint *out, Error *err) {
    size_t size = strlen(path), limit = sizeof((struct sockaddr_un){0}).sun_path - 1;
    if (size == 0 || path[0] == '*' || strcmp(path, "@") == 0)
        return error_input(err, "it has no path; write one, as in ipc:///tmp/llm.sock");
    if (size > limit)
        return error_input(err, "its path has %zu bytes and a socket's may have %zu; choose a shorter one",
                           size, limit);
    out->kind = ENDPOINT_IPC;
    memcpy(out->place, path, size);
    return true;
}

static bool parse_port(const char *text, Endpoint *out, Error *err) {
    long port = strtol(text, NULL, 10);
    if (text[strspn(text, DIGITS)] || port < 1 || port > MAX_PORT)
        return error_input(err, "its port must be a number from 1 to %d", MAX_PORT);
    out->port = (int)port;
    return true;
}

/* An address may end in %ZONE. */
static bool is_ipv6_address(const char *host) {
    char address[INET6_ADDRSTRLEN + 1];
    struct in6_addr parsed;
    snprintf(address, sizeof address, "%.*s", (int)strcspn(host, "%"), host);
    return inet_pton(AF_INET6, address, &parsed) == 1;
}

static bool parse_host(const char *host, size_t size, Endpoint *out, Error *err) {
    if (size == 0)
        return error_input(err, "it has no host; " FORMS);
    if (size >= sizeof out->place)
        return error_input(err, "its host name is too long");
    if (size >= 2 && host[0] == '[' && host[size - 1] == ']') {
        out->kind = ENDPOINT_IPV6;
        memcpy(out->place, host + 1, size - 2);
        return is_ipv6_address(out->place) || error_input(err, "the brackets must hold an IPv6 address");
    }
    out->kind = ENDPOINT_IPV4;
    memcpy(out->place, host, size);
    if (strcmp(out->place, "*") == 0)
        snprintf(out->place, sizeof out->place, "0.0.0.0");
    if (strchr(out->place, ':'))
        return error_input(err, "an IPv6 address needs brackets, as in [::1]:5555");
    if (out->place[strspn(out->place, NAME_CHARACTERS)] || strchr("-_.", out->place[0]))
        return error_input(err, "its host is neither a name nor an address; " FORMS);
    return true;
}

static bool parse(const char *text, Endpoint *out, Error *err) {
    if (strncasecmp(text, "ipc://", SCHEME_BYTES) == 0)
        return parse_path(text + SCHEME_BYTES, out, err);
    if (strncasecmp(text, "tcp://", SCHEME_BYTES) == 0)
        text += SCHEME_BYTES;
    if (strstr(text, "://"))
        return error_input(err, "the coordinator speaks ZeroMQ over tcp:// or ipc://; " FORMS);
    const char *colon = strrchr(text, ':');
    if (!colon || strchr(colon, ']'))
        return error_input(err, "it has no port; " FORMS);
    return parse_host(text, (size_t)(colon - text), out, err) && parse_port(colon + 1, out, err);
}

bool endpoint_parse(const char *text, Endpoint *out, Error *err) {
    *out = (Endpoint){0};
    if (!parse(text, out, err))
        return error_context(err, "bad coordinator address \"%.300s\"", text);
    write_url(out);
    return true;
}

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
           IN_LOOPBACKNET;
}

bool endpoint_resolve(Endpoint *endpoint, bool *is_local, Error *err) {
    *is_local = true;
    if (endpoint->kind == ENDPOINT_IPC)
        return true;
    struct addrinfo hints = {.ai_family = endpoint->kind == ENDPOINT_IPV6 ? AF_INET6 : AF_INET,
                             .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int status = getaddrinfo(endpoint->place, NULL, &hints, &found);
    if (status == 0) {
        *is_local = is_loopback(found->ai_addr);
        status = getnameinfo(found->ai_addr, found->ai_addrlen, endpoint->place, sizeof endpoint->place, NULL,
                             0, NI_NUMERICHOST);
        freeaddrinfo(found);
    }
    if (status != 0)
        return error_input(err, "cannot find the address of %s (%s); check the name, or give an address",
                           endpoint->place, gai_strerror(status));
    write_url(endpoint);
    return true;
}
