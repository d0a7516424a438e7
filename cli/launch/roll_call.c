#include "cli/launch/roll_call.h"

#include "proto/signs.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    char text[360];
} HostList;

static void note_launch(RollCall *roll, const char *text) {
    HostIdentity identity;
    snprintf(identity.text, sizeof identity.text, "%.*s", (int)strcspn(text, "\r\n"), text);
    int index = 0;
    while (index < roll->arrival_count && strcmp(roll->arrivals[index].identity.text, identity.text) != 0)
        index++;
    if (index == MAX_HOSTS)
        return;
    roll->arrival_count = MAX(roll->arrival_count, index + 1);
    roll->arrivals[index].identity = identity;
    roll->arrivals[index].ranks++;
    roll->launched++;
}

/* mpirun can be told to put a tag before each line. */
bool roll_call_hear(RollCall *roll, const char *line) {
    const char *launch = strstr(line, SIGN_LAUNCHED), *life = strstr(line, SIGN_ALIVE);
    if (launch)
        note_launch(roll, launch + strlen(SIGN_LAUNCHED));
    roll->have_met |= life != NULL;
    return launch || life;
}

bool roll_call_is_complete(const RollCall *roll) {
    return roll->launched == roll->ranks.count;
}

static bool is_here(const Arrival *arrival) {
    return strcmp(arrival->identity.text, host_identity().text) == 0;
}

static bool has_name_of(const Arrival *arrival, const Host *host) {
    return host->is_local ? is_here(arrival) : hosts_names_match(host->name, arrival->identity.text);
}

/* A hostfile may call a host by an address or an alias, of which only this host's own can be told apart. */
static bool could_be(const Arrival *arrival, const Host *host) {
    return !is_here(arrival) || hosts_name_leads_here(host->name);
}

typedef struct {
    bool hosts[MAX_HOSTS], arrivals[MAX_HOSTS];
    int count;
} Pairs;

/* Gives each planned host an arrival with as many ranks. */
static void pair_up(const RollCall *roll, bool (*suits)(const Arrival *, const Host *), Pairs *pairs) {
    for (int host = 0; host < roll->hosts->count; host++) {
        int ranks = hosts_count_ranks(roll->hosts, host, roll->ranks);
        for (int i = 0; !pairs->hosts[host] && i < roll->arrival_count; i++) {
            const Arrival *arrival = &roll->arrivals[i];
            if (pairs->arrivals[i] || arrival->ranks != ranks || !suits(arrival, &roll->hosts->items[host]))
                continue;
            pairs->hosts[host] = pairs->arrivals[i] = true;
            pairs->count++;
        }
    }
}

static void add_to_list(HostList *list, const char *name, int ranks) {
    size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s%d on %.*s", used ? ", " : "", ranks,
             (int)strcspn(name, " "), name);
}

static HostList list_arrivals(const RollCall *roll) {
    HostList list = {0};
    for (int i = 0; i < roll->arrival_count; i++)
        add_to_list(&list, roll->arrivals[i].identity.text, roll->arrivals[i].ranks);
    return list;
}

static HostList list_planned(const RollCall *roll) {
    HostList list = {0};
    for (int i = 0; i < roll->hosts->count; i++) {
        int ranks = hosts_count_ranks(roll->hosts, i, roll->ranks);
        if (ranks > 0)
            add_to_list(&list, roll->hosts->items[i].name, ranks);
    }
    return list;
}

bool roll_call_check_hosts(const RollCall *roll, Error *err) {
    Pairs pairs = {0};
    pair_up(roll, has_name_of, &pairs);
    pair_up(roll, could_be, &pairs);
    return pairs.count == roll->arrival_count ||
           error_input(err,
                       "the plan was for ranks %s, but mpirun started %s. List each host once, and under "
                       "Slurm by its NodeName",
                       list_planned(roll).text, list_arrivals(roll).text);
}

void roll_call_explain_wait(const RollCall *roll, Error *out) {
    if (roll->have_met)
        error_set(out, ERROR_RUNTIME, "its rank 0 is frozen, or cannot reach the coordinator");
    else if (roll->launched >= roll->ranks.count)
        error_set(out, ERROR_RUNTIME, "its ranks have started but not met: one is frozen%s",
                  roll->arrival_count > 1 ? ", or they try a network that leads nowhere (see --interface)"
                                          : "");
    else
        error_set(out, ERROR_RUNTIME, "mpirun was to start ranks %s, and has started %s",
                  list_planned(roll).text, roll->launched ? list_arrivals(roll).text : "none");
}
