#include "coordinator/http/sender.h"

#include "text/digest.h"

#include <netinet/in.h>

static Span address_of(struct MHD_Connection *connection) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
    const void *address = info ? info->client_addr : NULL;
    switch (address ? info->client_addr->sa_family : AF_UNSPEC) {
    case AF_INET:
        return (Span){(const char *)&((const struct sockaddr_in *)address)->sin_addr, sizeof(struct in_addr)};
    case AF_INET6:
        return (Span){(const char *)&((const struct sockaddr_in6 *)address)->sin6_addr,
                      sizeof(struct in6_addr)};
    default: return span_of("");
    }
}

uint64_t sender_digest(struct MHD_Connection *connection, const KeyOwner *owner, uint64_t user) {
    if (owner->is_named)
        return digest_bytes(0, span_of(owner->name.text));
    static const char *const HEADERS[] = {"X-Forwarded-For", MHD_HTTP_HEADER_USER_AGENT};
    uint64_t digest = digest_bytes(0, address_of(connection));
    for (size_t i = 0; i < COUNT_OF(HEADERS); i++) {
        const char *value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, HEADERS[i]);
        digest = digest_bytes(digest, span_of(value ? value : ""));
    }
    return digest_number(digest, user);
}
