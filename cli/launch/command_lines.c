#include "cli/launch/command_lines.h"

#include "proto/keys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool find_in(const char *folder, const char *name, Path *out) {
    Error too_long;
    return path_join(out, folder, name, &too_long) && access(out->text, X_OK) == 0;
}

static bool find_on_path(const char *name, Path *out) {
    const char *search = getenv("PATH");
    for (const char *at = search ? search : "/usr/bin"; *at; at += strspn(at, ":")) {
        Path folder;
        size_t length = strcspn(at, ":");
        snprintf(folder.text, sizeof folder.text, "%.*s", (int)length, at);
        if (length > 0 && find_in(folder.text, name, out))
            return true;
        at += length;
    }
    return false;
}

bool programs_find(Programs *out, Error *err) {
    Path own;
    if (!realpath("/proc/self/exe", own.text))
        return error_runtime(err, "cannot find my own folder through /proc: %s", strerror(errno));
    *strrchr(own.text, '/') = '\0';
    if (!find_in(own.text, "llm-coordinator", &out->coordinator) ||
        !find_in(own.text, "llm-worker", &out->worker))
        return error_runtime(
            err, "llm-coordinator and llm-worker must be beside llm-cluster in %s. Build or copy all three",
            own.text);
    if (!find_in(own.text, "mpirun", &out->mpirun) && !find_on_path("mpirun", &out->mpirun))
        return error_runtime(
            err, "mpirun is not on PATH. Install Open MPI (on Debian: apt-get install openmpi-bin)");
    return true;
}

void command_line_of_coordinator(const Programs *programs, const Settings *settings, Words *out) {
    words_add(out, "%s", programs->coordinator.text);
    /* The coordinator insists only on an address that was asked for. */
    SettingSet unasked = settings->origins[SETTING_HTTP] == ORIGIN_DEFAULT ? SETTING_BIT(SETTING_HTTP) : 0;
    words_add_settings(out, settings, (SETTINGS_OF_COORDINATOR | SETTING_BIT(SETTING_QUIET)) & ~unasked);
}

static void force_parameter(Words *out, const char *name, const char *value) {
    words_add(out, "--mca");
    words_add(out, "%s", name);
    words_add(out, "%s", value);
}

/* Gives an Open MPI parameter a value, unless the user's environment does. */
static void add_parameter(Words *out, const char *name, const char *value) {
    char variable[64];
    snprintf(variable, sizeof variable, "OMPI_MCA_%s", name);
    if (!getenv(variable))
        force_parameter(out, name, value);
}

/* None of these chooses a transport, so InfiniBand stays in use. */
static void add_remote_parameters(const Network *network, Words *out) {
    /* A lost host ends the job after five seconds and not after eight minutes. */
    add_parameter(out, "oob_tcp_keepalive_time", "2");
    add_parameter(out, "oob_tcp_keepalive_intvl", "1");
    add_parameter(out, "oob_tcp_keepalive_probes", "3");
    add_parameter(out, "rtc_hwloc_vmhole", "none");   /* a shared file that a lost host would keep */
    add_parameter(out, "plm_rsh_no_tree_spawn", "1"); /* only this host needs an ssh key */
    add_parameter(out, "routed", "direct");           /* and it is the one to notice which host is lost */
    if (!getenv("OMPI_MCA_plm_rsh_agent"))
        add_parameter(out, "plm_rsh_args", "-o BatchMode=yes -o ConnectTimeout=10");
    if (network->for_mpi[0]) {
        force_parameter(out, "oob_tcp_if_include", network->for_mpi);
        force_parameter(out, "btl_tcp_if_include", network->for_mpi);
    }
}

static void add_parameters(const Placing *placing, Words *out) {
    /* Open MPI yields the processor only when ranks outnumber slots, and ours never do. */
    add_parameter(out, "mpi_yield_when_idle", "1");
    /* It otherwise sleeps for two seconds after a rank fails. */
    add_parameter(out, "odls_base_sigkill_timeout", "0");
    if (!hosts_are_local(placing->hosts)) {
        add_remote_parameters(placing->network, out);
        return;
    }
    add_parameter(out, "plm", "isolated"); /* needs no ssh */
    add_parameter(out, "pml", "ob1");      /* probes no network cards */
    add_parameter(out, "btl", "self,vader");
    add_parameter(out, "btl_vader_backing_directory", placing->scratch);
    add_parameter(out, "osc_sm_backing_directory", placing->scratch);
}

/* Adds `prefix` and how many of the ranks `counted` are on each of the placing's hosts: "8,8", or if `named`
 * "node-a:8,node-b:8". */
static void add_rank_counts(const Placing *placing, const char *prefix, Range counted, bool named,
                            Words *out) {
    const Hosts *hosts = placing->hosts;
    Bytes list = {0};
    FILE *stream = open_memstream(&list.data, &list.size);
    for (int i = 0; stream && i < hosts->count; i++)
        if (hosts_count_ranks(hosts, i, placing->ranks) > 0)
            fprintf(stream, ",%s%s%d", named ? hosts->items[i].name : "", named ? ":" : "",
                    hosts_count_ranks(hosts, i, counted));
    if (stream && fclose(stream) == 0)
        words_add(out, "%s%s", prefix, list.data + 1);
    else
        out->incomplete = true;
    free(list.data);
}

/* Other hosts get no environment from ssh, so NCCL's settings would hold on this one alone. */
static void add_exports(const Placing *placing, Words *out) {
    for (char **entry = environ; !hosts_are_local(placing->hosts) && *entry; entry++) {
        if (strncmp(*entry, "NCCL_", strlen("NCCL_")) == 0) {
            words_add(out, "-x");
            words_add(out, "%.*s", (int)strcspn(*entry, "="), *entry);
        }
    }
    if (placing->sends_keys) {
        words_add(out, "-x");
        words_add(out, KEYS_VARIABLE);
    }
}

void command_line_of_ranks(const Programs *programs, const Placing *placing, Words *out) {
    static const char *const FLAGS[] = {
        "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--map-by", "slot", "--host"};
    words_add(out, "%s", programs->mpirun.text);
    add_parameters(placing, out);
    add_exports(placing, out);
    for (size_t i = 0; i < COUNT_OF(FLAGS); i++)
        words_add(out, "%s", FLAGS[i]);
    add_rank_counts(placing, "", placing->ranks, true, out);
    words_add(out, "-np");
    words_add(out, "%d", placing->ranks.count);
    words_add(out, "%s", programs->worker.text);
}

/* The ranks that earlier replicas have on this one's first host. */
static int ranks_before(const Placing *placing) {
    int host = hosts_first_of(placing->hosts, placing->ranks);
    return hosts_count_ranks(placing->hosts, host, (Range){.count = placing->ranks.begin});
}

void command_line_of_replica(const Programs *programs, const ReplicaLaunch *launch, Words *out) {
    const Settings *settings = launch->settings;
    command_line_of_ranks(programs, &launch->placing, out);
    words_add_settings(out, settings, SETTINGS_OF_WORKER | SETTING_BIT(SETTING_QUIET));
    words_add(out, "--replica-name=%s", launch->name);
    Range all_ranks = {0, settings->replicas * launch->placing.ranks.count};
    if (settings->replicas > 1)
        add_rank_counts(&launch->placing, "--host-ranks=", all_ranks, false, out);
    if (settings->device != DEVICE_CPU && ranks_before(&launch->placing) > 0)
        words_add(out, "--first-gpu=%d", ranks_before(&launch->placing));
}
