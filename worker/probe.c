#include "worker/probe.h"

#include "checkpoint/checkpoint.h"
#include "common/clock.h"
#include "common/host/claim.h"
#include "common/host/gpus.h"
#include "common/host/host.h"
#include "common/host/interface.h"
#include "common/host/room.h"
#include "kernels/cuda/plugin.h"
#include "worker/edition.h"
#include "worker/identity.h"
#include "worker/world.h"
#include "json/json.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PORTS "/sys/class/infiniband/*/ports/*/"

enum { MAX_DEVICES = 256, LARGE_MESSAGE = 1 << 20, LEAST_TRIPS = 3 };
static const double SECONDS_A_TEST = 0.15, SECONDS_FOR_ALL = 4;

/* Takes over the finding. */
static int print(json_t *finding) {
    char *text = finding ? json_dumps(finding, JSON_COMPACT) : NULL;
    bool ok = text && printf(PROBE_MARK "%s\n", text) > 0 && fflush(stdout) == 0;
    free(text);
    json_decref(finding);
    return ok ? 0 : ERROR_RUNTIME;
}

/* A file of /sys that starts with a number. */
static uint64_t read_number(const char *path) {
    char line[32] = "";
    FILE *file = fopen(path, "re");
    bool ok = file && fgets(line, sizeof line, file);
    if (file)
        fclose(file);
    return ok ? strtoull(line, NULL, 10) : 0;
}

/* ---- A host ---- */

static json_t *describe_failure(const Error *err) {
    json_t *text = json_string(err->message);
    return text ? text : json_string("its message is not UTF-8");
}

static json_t *describe_traits(const Traits *traits) {
    json_t *object = json_object();
    for (int i = 0; i < traits->count; i++)
        json_object_set_new(object, traits->items[i].name, json_string(traits->items[i].value));
    return object;
}

/* Any host may get a replica's rank 0, so its text files count too. */
static bool read_traits(const Checkpoint *checkpoint, const ModelPaths *paths, Traits *out, Error *err) {
    Model model = *checkpoint_model(checkpoint);
    TextFiles files = {0};
    bool ok = identity_describe(paths, &model, &files, out, err);
    if (ok)
        traits_add_digest(out, "sample of the weights", checkpoint_fingerprint(checkpoint));
    text_files_free(&files);
    return ok;
}

static void add_model(json_t *facts, const char *model, const char *adapter) {
    ModelPaths paths;
    snprintf(paths.base.text, sizeof paths.base.text, "%s", model);
    snprintf(paths.adapter.text, sizeof paths.adapter.text, "%s", adapter);
    Lack lack = model_paths_lack(&paths);
    json_object_set_new(facts, "lacks_base", json_boolean(lack.base));
    json_object_set_new(facts, "lacks_adapter", json_boolean(lack.adapter));
    Error err;
    Traits traits;
    Checkpoint *checkpoint = checkpoint_open_adapted(&paths, &err);
    if (checkpoint && read_traits(checkpoint, &paths, &traits, &err))
        json_object_set_new(facts, "traits", describe_traits(&traits));
    else
        json_object_set_new(facts, "model_error", describe_failure(&err));
    checkpoint_close(checkpoint);
}

static void add_gpus(json_t *facts) {
    Error why_none;
    Gpu gpus[MAX_GPUS];
    GpuOrder order = cuda_order_gpus();
    int usable = cuda_count_gpus(&why_none), listed = gpus_list(&order, gpus);
    json_t *list = json_array();
    for (int i = 0; i < listed; i++) {
        json_array_append_new(list, json_pack("{s:I, s:I, s:s*}", "free_bytes",
                                              (json_int_t)gpus[i].free_bytes, "total_bytes",
                                              (json_int_t)gpus[i].total_bytes, "holders", gpus[i].holders));
    }
    json_object_set_new(facts, "gpus", list);
    json_object_set_new(facts, "usable_gpus", json_integer(usable));
    if (usable == 0 && (listed > 0 || cuda_driver_is_present()))
        json_object_set_new(facts, "gpu_error", describe_failure(&why_none));
}

static void add_claim(void *list, RankClaim claim) {
    json_array_append_new(
        list, json_pack("[i, I, I]", claim.pid, (json_int_t)claim.held, (json_int_t)claim.untaken));
}

/* Each is a list of RankClaim's fields. */
static void add_claims(json_t *facts) {
    json_t *list = json_array();
    claim_visit_all(add_claim, list);
    json_object_set_new(facts, "claims", list);
}

static void add_networks(json_t *facts, const char *wanted) {
    enum { PORT_ACTIVE = 4 };
    Interface all[MAX_INTERFACES], chosen;
    json_t *addresses = json_object();
    for (int i = 0, count = interfaces_list(all); i < count; i++)
        if (!all[i].is_loopback)
            json_object_set_new(addresses, all[i].address, json_string(all[i].name));
    json_object_set_new(facts, "addresses", addresses);
    Error err;
    if (strcmp(wanted, "-") != 0 && !interface_find(wanted, &chosen, &err))
        json_object_set_new(facts, "interface_error", describe_failure(&err));

    glob_t ports = {0};
    int active = 0;
    glob(PORTS "state", 0, NULL, &ports);
    for (size_t i = 0; i < ports.gl_pathc; i++)
        active += read_number(ports.gl_pathv[i]) == PORT_ACTIVE;
    globfree(&ports);
    json_object_set_new(facts, "infiniband_ports", json_integer(active));
}

int probe_host(const char *model, const char *interface, const char *adapter) {
    char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(mpi, &length);
    uint64_t shared_bytes = access("/dev/shm", F_OK) == 0 ? room_free_bytes("/dev/shm") : 0;
    json_t *facts =
        json_pack("{s:s, s:s%, s:i, s:I, s:I}", "version", EDITION.text, "mpi", mpi, strcspn(mpi, ","),
                  "cores", host_usable_cores(""), "free_bytes", (json_int_t)host_free_memory(""),
                  "shared_bytes", (json_int_t)MIN(shared_bytes, INT64_MAX));
    add_claims(facts);
    add_gpus(facts);
    add_networks(facts, interface);
    if (strcmp(model, "-") != 0)
        add_model(facts, model, adapter);
    return print(facts);
}

/* ---- The links from rank 0's host ---- */

/* The transport is found by seeing which device the bytes went through. */
typedef struct {
    glob_t counters;
    size_t interfaces; /* these come first, and then InfiniBand's ports */
    uint64_t before[MAX_DEVICES];
} Meter;

static uint64_t bytes_sent(const Meter *meter, size_t device) {
    return read_number(meter->counters.gl_pathv[device]) * (device < meter->interfaces ? 1 : 4);
}

static void meter_start(Meter *meter) {
    *meter = (Meter){0};
    glob("/sys/class/net/*/statistics/tx_bytes", 0, NULL, &meter->counters);
    meter->interfaces = meter->counters.gl_pathc;
    glob(PORTS "counters/port_xmit_data", GLOB_APPEND, NULL, &meter->counters);
    for (size_t i = 0; i < MIN(meter->counters.gl_pathc, MAX_DEVICES); i++)
        meter->before[i] = bytes_sent(meter, i);
}

/* TCP over InfiniBand shows on both counters, and counts as TCP. */
static void meter_finish(Meter *meter, double bytes, json_t *finding) {
    for (size_t i = 0; i < MIN(meter->counters.gl_pathc, MAX_DEVICES); i++) {
        if ((double)(bytes_sent(meter, i) - meter->before[i]) < bytes / 8)
            continue;
        const char *name = strchr(meter->counters.gl_pathv[i] + strlen("/sys/class/"), '/') + 1;
        json_object_set_new(finding, "transport", json_string(i < meter->interfaces ? "TCP" : "InfiniBand"));
        json_object_set_new(finding, "device", json_stringn(name, strcspn(name, "/")));
        break;
    }
    globfree(&meter->counters);
}

typedef struct {
    int trips;
    double seconds; /* one way, in the best of them */
} Trips;

static char message[LARGE_MESSAGE];

static Trips time_trips(const World *world, int peer, int bytes, double seconds) {
    Trips out = {0, 1e9};
    for (double end = clock_seconds() + seconds; out.trips < LEAST_TRIPS || clock_seconds() < end;
         out.trips++) {
        double start = clock_seconds();
        MPI_Send(message, bytes, MPI_BYTE, peer, 0, world->all);
        MPI_Recv(message, bytes, MPI_BYTE, peer, 0, world->all, MPI_STATUS_IGNORE);
        out.seconds = MIN(out.seconds, (clock_seconds() - start) / 2);
    }
    return out;
}

/* Returns each message, until an empty one. */
static void echo(const World *world) {
    for (int bytes = 1; bytes > 0;) {
        MPI_Status status;
        MPI_Recv(message, sizeof message, MPI_BYTE, 0, 0, world->all, &status);
        MPI_Get_count(&status, MPI_BYTE, &bytes);
        if (bytes > 0)
            MPI_Send(message, bytes, MPI_BYTE, 0, 0, world->all);
    }
}

static int measure_link(const World *world, int peer) {
    double seconds = MIN(SECONDS_A_TEST, SECONDS_FOR_ALL / 2 / world->size);
    Meter meter;
    Trips small = time_trips(world, peer, 1, seconds);
    meter_start(&meter);
    Trips large = time_trips(world, peer, LARGE_MESSAGE, seconds);
    MPI_Send(message, 0, MPI_BYTE, peer, 0, world->all);
    json_t *finding = json_pack("{s:i, s:f, s:f}", "rank", peer, "latency_seconds", small.seconds,
                                "bytes_per_second", LARGE_MESSAGE / large.seconds);
    meter_finish(&meter, (double)large.trips * LARGE_MESSAGE, finding);
    return print(finding);
}

int probe_links(void) {
    World world;
    world_open(&world);
    int status = 0;
    if (world.rank > 0)
        echo(&world);
    for (int peer = 1; world.rank == 0 && peer < world.size; peer++)
        status |= measure_link(&world, peer);
    world_close(&world);
    return status;
}
