#include "common/host/interface.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint32_t bits_of(const struct sockaddr *address) {
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
}

static Interface describe(const struct ifaddrs *entry) {
    Interface out = {.bits = bits_of(entry->ifa_addr),
                     .mask = bits_of(entry->ifa_netmask),
                     .is_loopback = entry->ifa_flags & IFF_LOOPBACK};
    char base[sizeof out.address];
    snprintf(out.name, sizeof out.name, "%s", entry->ifa_name);
    inet_ntop(AF_INET, &(struct in_addr){htonl(out.bits)}, out.address, sizeof out.address);
    inet_ntop(AF_INET, &(struct in_addr){htonl(out.bits & out.mask)}, base, sizeof base);
    snprintf(out.subnet, sizeof out.subnet, "%s/%d", base, __builtin_popcount(out.mask) & 63);
    return out;
}

int interfaces_list(Interface out[MAX_INTERFACES]) {
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return 0;
    int count = 0;
    for (const struct ifaddrs *at = entries; at && count < MAX_INTERFACES; at = at->ifa_next)
        if (at->ifa_addr && at->ifa_netmask && at->ifa_addr->sa_family == AF_INET && at->ifa_flags & IFF_UP)
            out[count++] = describe(at);
    freeifaddrs(entries);
    return count;
}

static bool is_in_subnet(const Interface *interface, const char *subnet) {
    const char *slash = strchr(subnet, '/');
    char base[32], *end;
    snprintf(base, sizeof base, "%.*s", (int)(slash - subnet), subnet);
    long length = strtol(slash + 1, &end, 10);
    struct in_addr address;
    return inet_pton(AF_INET, base, &address) == 1 && !*end && length >= 1 && length <= 32 &&
           (ntohl(address.s_addr) ^ interface->bits) >> (32 - length) == 0;
}

bool interface_find(const char *wanted, Interface *out, Error *err) {
    Interface all[MAX_INTERFACES];
    char list[512] = "", host[64] = "";
    for (int i = 0, count = interfaces_list(all); i < count; i++) {
        if (strchr(wanted, '/') ? is_in_subnet(&all[i], wanted) : strcmp(all[i].name, wanted) == 0) {
            *out = all[i];
            return true;
        }
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%.31s (%.19s)", used ? ", " : "", all[i].name,
                 all[i].subnet);
    }
    gethostname(host, sizeof host - 1);
    return error_input(err, "--interface %s names no IPv4 interface or subnet that is up on %s. It has %s",
                       wanted, host, *list ? list : "none");
}
