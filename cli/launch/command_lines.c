#include "cli/launch/command_lines.h"

#include "common/host/room.h"
#include "proto/keys.h"
#include "proto/signs.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void command_line_of_coordinator(const Programs *programs, const Settings *settings, Words *out) {
    words_add(out, "%s", programs->coordinator.text);
    out->shares_stdout = strcmp(settings->access_log, "-") == 0;
    /* The coordinator insists only on an address that was asked for. */
    SettingSet unasked = settings->origins[SETTING_HTTP] == ORIGIN_DEFAULT ? SETTING_BIT(SETTING_HTTP) : 0;
    words_add_settings(out, settings, (SETTINGS_OF_COORDINATOR | SETTING_BIT(SETTING_QUIET)) & ~unasked);
}

static void force_parameter(Words *out, const char *name, const char *value) {
    words_add(out, "--mca");
    words_add(out, "%s", name);
    words_add(out, "%s", value);
}

/* Open MPI 5's launcher, PRRTE, has variables of its own. */
static bool user_sets(const char *name) {
    char for_mpi[64], for_prrte[64];
    snprintf(for_mpi, sizeof for_mpi, "OMPI_MCA_%s", name);
    snprintf(for_prrte, sizeof for_prrte, "PRTE_MCA_%s", name);
    return getenv(for_mpi) || (LLM_MPI_MAJOR >= 5 && getenv(for_prrte));
}

/* PRRTE takes the old names of its parameters, such as plm_rsh_agent, from the command line alone. */
static void repeat_launchers_variables(Words *out) {
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (!equals ||
            !(words_start_with(*entry, "OMPI_MCA_plm_") || words_start_with(*entry, "OMPI_MCA_oob_")))
            continue;
        const char *name = *entry + strlen("OMPI_MCA_");
        words_add(out, "--mca");
        words_add(out, "%.*s", (int)(equals - name), name);
        words_add(out, "%s", equals + 1);
    }
}

/* Gives an Open MPI parameter a value, unless the user's environment does. Versions 4 and 5 each pass over
 * the names that only the other has, so one command line serves both. */
static void add_parameter(Words *out, const char *name, const char *value) {
    if (!user_sets(name))
        force_parameter(out, name, value);
}

/* None of these chooses a transport, so InfiniBand stays in use. */
static void add_remote_parameters(const Network *network, Words *out) {
    if (LLM_MPI_MAJOR >= 5)
        repeat_launchers_variables(out);
    /* A lost host ends the job after five seconds and not after eight minutes. */
    add_parameter(out, "oob_tcp_keepalive_time", "2");
    add_parameter(out, "oob_tcp_keepalive_intvl", "1");
    add_parameter(out, "oob_tcp_keepalive_probes", "3");
    add_parameter(out, "rtc_hwloc_vmhole", "none");   /* a shared file that a lost host would keep */
    add_parameter(out, "plm_rsh_no_tree_spawn", "1"); /* only this host needs an ssh key */
    add_parameter(out, "routed", "direct");           /* and it is the one to notice which host is lost */
    /* Each replica is a job step, and Slurm would have the second wait for the first one's nodes. */
    if (getenv("SLURM_JOB_ID") && !getenv("SLURM_OVERLAP"))
        words_add_variable(out, "SLURM_OVERLAP", "1");
    if (!user_sets("plm_rsh_agent") && !user_sets("plm_ssh_agent") && !user_sets("plm_ssh_args"))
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
    if (LLM_MPI_MAJOR < 5) /* each of these needs no ssh, and keeps a batch system's launcher out */
        add_parameter(out, "plm", "isolated");
    else
        add_parameter(out, "plm", "ssh");
    add_parameter(out, "ras", "^slurm"); /* whose name for this host mpirun may not take for its own */
    add_parameter(out, "pml", "ob1");    /* probes no network cards */
    add_parameter(out, "btl", "self,vader");
    if (!room_chosen_shared_folder())
        force_parameter(out, "btl_vader_backing_directory", placing->scratch);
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
        if (words_start_with(*entry, "NCCL_")) {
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
    if (hosts_are_local(placing->hosts))
        words_add(out, "localhost:%d", placing->ranks.count);
    else
        add_rank_counts(placing, "", placing->ranks, true, out);
    words_add(out, "-np");
    words_add(out, "%d", placing->ranks.count);
    words_add(out, "%s", programs->worker.text);
}

/* Adds --host-room, if it is known for each of the replica's hosts. */
static void add_room(const ReplicaLaunch *launch, Words *out) {
    const Hosts *hosts = launch->placing.hosts;
    char list[sizeof launch->settings->host_room] = "";
    size_t used = 0;
    for (int i = 0; i < hosts->count; i++) {
        uint64_t ranks = (uint64_t)hosts_count_ranks(hosts, i, launch->placing.ranks);
        if (ranks == 0)
            continue;
        if (launch->rank_room[i] == 0 || used >= sizeof list)
            return;
        used += (size_t)snprintf(list + used, sizeof list - used, ",%llu",
                                 (unsigned long long)CEIL_DIV(ranks * launch->rank_room[i], KIB));
    }
    words_add(out, "--host-room=%s", list + 1);
}

void command_line_of_replica(const Programs *programs, const ReplicaLaunch *launch, Words *out) {
    const Settings *settings = launch->settings;
    command_line_of_ranks(programs, &launch->placing, out);
    words_add(out, SIGNS_FLAG);
    words_add_settings(out, settings, SETTINGS_OF_WORKER | SETTING_BIT(SETTING_QUIET));
    words_add(out, "--replica-name=%s", launch->name);
    Range all_ranks = {0, settings->replicas * launch->placing.ranks.count};
    if (settings->replicas > 1)
        add_rank_counts(&launch->placing, "--host-ranks=", all_ranks, false, out);
    add_room(launch, out);
    if (settings->device != DEVICE_CPU && launch->first_gpu > 0)
        words_add(out, "--first-gpu=%d", launch->first_gpu);
}
