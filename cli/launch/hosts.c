#include "cli/launch/hosts.h"

#include "common/file.h"
#include "common/host/host.h"
#include "common/host/interface.h"
#include "common/lines.h"
#include "common/settings/option.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t"

static const Option FIELDS[] = {
    {.name = "slots", OPTION_FIELD(Host, slots), .kind = OPTION_INT, .min = 1, .max = MAX_SLOTS},
    {.name = "max-slots", OPTION_FIELD(Host, max_slots), .kind = OPTION_INT, .min = 1, .max = MAX_SLOTS},
};

static bool is_own_address(uint32_t bits) {
    Interface all[MAX_INTERFACES];
    for (int i = 0, count = interfaces_list(all); i < count; i++)
        if (all[i].bits == bits)
            return true;
    return false;
}

bool hosts_names_match(const char *first, const char *second) {
    size_t length = strcspn(first, ". ");
    return length == strcspn(second, ". ") && strncasecmp(first, second, length) == 0;
}

/* No name is looked up, since a hostfile may have a thousand. */
static bool is_this_host(const char *name) {
    struct in_addr address;
    if (inet_pton(AF_INET, name, &address) == 1)
        return is_own_address(ntohl(address.s_addr));
    const char *slurms_name = getenv("SLURMD_NODENAME");
    return strcasecmp(name, "localhost") == 0 || hosts_names_match(name, host_identity().text) ||
           (slurms_name && strcmp(name, slurms_name) == 0);
}

bool hosts_resolve(const char *name, uint32_t *bits) {
    struct addrinfo *found;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_family = AF_INET}, &found) != 0)
        return false;
    *bits = ntohl(((const struct sockaddr_in *)found->ai_addr)->sin_addr.s_addr);
    freeaddrinfo(found);
    return true;
}

bool hosts_name_leads_here(const char *name) {
    uint32_t bits;
    return hosts_resolve(name, &bits) && (bits >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET || is_own_address(bits));
}

static bool is_host_name(const char *name) {
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("-._", *at))
            return false;
    return isalnum((unsigned char)*name);
}

/* "NAME", or "NAME:SLOTS" as other MPIs write it. */
static bool parse_name(char *word, Host *host, Error *err) {
    const char *name = strsep(&word, ":");
    if (strchr(name, '@'))
        return error_input(err, "\"%.80s\" names a user. Set User in ~/.ssh/config instead", name);
    if (!is_host_name(name) || strlen(name) >= sizeof host->name)
        return error_input(
            err, "\"%.80s\" is not a host's name or IPv4 address. A line reads: node-a slots=8", name);
    snprintf(host->name, sizeof host->name, "%s", name);
    host->is_local = is_this_host(name);
    return !word || option_parse(&FIELDS[0], word, host, err) || error_context(err, "slots");
}

static bool parse_field(const char *key, const char *value, Host *host, Error *err) {
    for (size_t i = 0; value && i < COUNT_OF(FIELDS); i++)
        if (option_is_named(&FIELDS[i], key, strlen(key)))
            return option_parse(&FIELDS[i], value, host, err) || error_context(err, "%s", key);
    return error_input(err, "\"%.80s\" is not slots=N or max_slots=N. A line reads: node-a slots=8", key);
}

static bool parse_host(char *line, Host *host, Error *err) {
    char *rest;
    if (!parse_name(strtok_r(line, BLANKS, &rest), host, err))
        return false;
    for (const char *key; (key = strtok_r(NULL, BLANKS "=", &rest));)
        if (!parse_field(key, strtok_r(NULL, BLANKS "=", &rest), host, err))
            return false;
    if (!host->slots)
        host->slots = MAX(host->max_slots, 1);
    return true;
}

bool hosts_check_own_gpus(const Hosts *hosts, int ranks, int replicas, Error *err) {
    for (int replica = MAX(hosts->slots / ranks, 1); replica < replicas; replica++) {
        Range own = {replica * ranks, ranks}, earlier = {0, own.begin};
        for (int host = hosts_first_of(hosts, own) + 1; host < hosts->count; host++)
            if (hosts_count_ranks(hosts, host, own) > 0 && hosts_count_ranks(hosts, host, earlier) > 0)
                return error_input(
                    err,
                    "%d replicas of %d ranks need %d GPUs, but the hosts have %d slots, so two would "
                    "share the GPUs of %s. Give each host a slot for each GPU, or lower -n or "
                    "--replicas",
                    replicas, ranks, replicas * ranks, hosts->slots, hosts->items[host].name);
    }
    return true;
}

bool hosts_are_same(const Host *first, const Host *second) {
    return strcasecmp(first->name, second->name) == 0 || (first->is_local && second->is_local);
}

/* A host that is listed again gains slots, as in the files that batch systems write. */
static bool add_host(Hosts *hosts, const Host *host, Error *err) {
    hosts->slots += host->slots;
    if (hosts->slots > MAX_HOSTS * MAX_SLOTS)
        return error_input(err, "there are more than the limit of %d slots", MAX_HOSTS * MAX_SLOTS);
    for (Host *known = hosts->items; known < hosts->items + hosts->count; known++) {
        if (hosts_are_same(known, host)) {
            known->slots += host->slots;
            known->max_slots = MAX(known->max_slots, host->max_slots);
            return true;
        }
    }
    if (hosts->count == MAX_HOSTS)
        return error_input(err, "there are more than the limit of %d hosts", MAX_HOSTS);
    int at = host->is_local ? 0 : hosts->count;
    memmove(&hosts->items[at + 1], &hosts->items[at], (size_t)(hosts->count++ - at) * sizeof *host);
    hosts->items[at] = *host;
    return true;
}

static bool read_lines(Lines *lines, const char *path, Hosts *out, Error *err) {
    for (char *line; (line = lines_next(lines));) {
        line = line_trim(strsep(&line, "#"));
        Host host = {0};
        if (*line && !(parse_host(line, &host, err) && add_host(out, &host, err)))
            return error_context(err, "%s line %d", path, lines->number);
    }
    return out->count > 0 || error_input(err, "%s names no host. A line reads: node-a slots=8", path);
}

bool hosts_parse(Bytes text, const char *name, Hosts *out, Error *err) {
    Lines lines;
    return lines_start(text, name, &lines, err) && read_lines(&lines, name, out, err);
}

bool hosts_read(const char *path, Hosts *out, Error *err) {
    Bytes text;
    if (!file_read_text(path, MIB, &text, err))
        return false;
    bool ok = hosts_parse(text, path, out, err);
    free(text.data);
    return ok;
}

void hosts_use_local(Hosts *out) {
    out->items[0] = (Host){.name = "localhost", .slots = 1, .is_local = true};
    out->count = out->slots = 1;
}

/* How many of the first `rank_count` ranks fall on `slots`. */
static int count_below(const Hosts *hosts, Range slots, int rank_count) {
    int in_last_round = rank_count % hosts->slots - slots.begin;
    return rank_count / hosts->slots * slots.count + MAX(MIN(in_last_round, slots.count), 0);
}

int hosts_count_ranks(const Hosts *hosts, int index, Range ranks) {
    Range slots = {.count = hosts->items[index].slots};
    for (int i = 0; i < index; i++)
        slots.begin += hosts->items[i].slots;
    return count_below(hosts, slots, ranks.begin + ranks.count) - count_below(hosts, slots, ranks.begin);
}

int hosts_first_of(const Hosts *hosts, Range ranks) {
    int index = 0;
    while (hosts_count_ranks(hosts, index, ranks) == 0)
        index++;
    return index;
}

bool hosts_are_local(const Hosts *hosts) {
    return hosts->count == 1 && hosts->items[0].is_local;
}
