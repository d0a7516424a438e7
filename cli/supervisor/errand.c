#include "cli/supervisor/errand.h"

#include "checkpoint/checkpoint.h"
#include "cli/doctor/feeding.h"
#include "common/clock.h"
#include "common/thread.h"
#include "model/precision.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MOST_CROWDING 1.5 /* by which a busy host stretches a timeout; streams stand still meanwhile */
#define LEAST_PROBE_SECONDS 10.0
#define FILE_PROBE_SECONDS 120.0 /* for a host to open a model */

enum { BETWEEN_CALLS_MS = 500, JOIN_SECONDS = 10 };

struct Errand {
    pthread_t thread;
    bool (*run)(Errand *errand, Error *err);
    atomic_bool is_called_off, is_over;
    bool ok;
    Error failure;

    const LaunchPlan *running;
    Intent intent;
    double seconds;
    bool unanswered[MAX_HOSTS];
    Error complaint; /* of the first host that gave no answer, or whose copy of the model is unfit */
    Ground *grounds;
    const Settings *files; /* whose model the hosts are to open; or NULL */
    bool has_model[MAX_HOSTS];

    const LaunchPlan *old_plan;
    bool old_is_ready[MAX_REPLICAS];
    Tenant *tenants;
    int tenant_count, pages_in_use;
    Lineup *lineup;
    Berth berth;
};

/* ---- Asking hosts ---- */

static uint64_t bytes_in(const json_t *number) {
    return (uint64_t)MIN(MAX(json_integer_value(number), 0), (json_int_t)(BUDGET_UNLIMITED >> 12));
}

static void read_ground(const json_t *facts, Ground *out) {
    out->free_bytes = bytes_in(json_object_get(facts, "free_bytes"));
    out->cores = (int)MIN(bytes_in(json_object_get(facts, "cores")), INT_MAX);
    out->gpu_count = (int)MIN(bytes_in(json_object_get(facts, "usable_gpus")), MAX_GPUS);
    const json_t *gpus = json_object_get(facts, "gpus");
    for (size_t i = 0; i < MIN(json_array_size(gpus), MAX_GPUS); i++) {
        const json_t *gpu = json_array_get(gpus, i);
        const char *holders = json_string_value(json_object_get(gpu, "holders"));
        out->gpus[i] = (Gpu){.present = true,
                             .number = (int)i,
                             .free_bytes = bytes_in(json_object_get(gpu, "free_bytes")),
                             .total_bytes = bytes_in(json_object_get(gpu, "total_bytes"))};
        snprintf(out->gpus[i].holders, sizeof out->gpus[i].holders, "%s", holders ? holders : "");
    }
}

static void read_claims(Errand *errand, int host, const json_t *claims) {
    enum { PID, HELD, UNTAKEN };
    for (Tenant *tenant = errand->tenants; tenant < errand->tenants + errand->tenant_count; tenant++) {
        for (size_t i = 0; tenant->host == host && i < json_array_size(claims); i++) {
            const json_t *claim = json_array_get(claims, i);
            if (json_integer_value(json_array_get(claim, PID)) != tenant->pid)
                continue;
            tenant->held = bytes_in(json_array_get(claim, HELD));
            tenant->untaken = bytes_in(json_array_get(claim, UNTAKEN));
        }
    }
}

static void take_answer(Errand *errand, int host, const Probe *probe) {
    const json_t *facts = json_array_get(probe->findings, 0);
    errand->unanswered[host] = !facts;
    if (!facts && !errand->complaint.kind)
        error_set(&errand->complaint, ERROR_RUNTIME,
                  "%s does not answer (%.400s). `llm-cluster doctor` tells more",
                  errand->intent.hosts.items[host].name, probe->complaint);
    if (!facts || !errand->grounds)
        return;
    read_ground(facts, &errand->grounds[host]);
    read_claims(errand, host, json_object_get(facts, "claims"));
    errand->has_model[host] = feeding_has_model(probe);
    Lack lack = feeding_lack(probe);
    const char *damage = json_string_value(json_object_get(facts, "model_error"));
    if (damage && !lack.base && !lack.adapter && !errand->complaint.kind)
        error_set(&errand->complaint, ERROR_INPUT, "on %s: %s", errand->intent.hosts.items[host].name,
                  damage);
}

/* Probes each host that is marked as unanswered, once. */
static bool ask_hosts(Errand *errand, double timeout, Error *err) {
    const Hosts *hosts = &errand->intent.hosts;
    Survey *survey = calloc(1, sizeof *survey);
    Probe *probes = calloc((size_t)hosts->count, sizeof *probes);
    bool ok = (survey && probes) || error_no_memory(err);
    if (ok) {
        survey->programs = errand->running->programs;
        survey->timeout = timeout * MIN(host_crowding(""), MOST_CROWDING);
        survey->model = errand->files ? errand->files->model : NULL;
        survey->adapter = errand->files && *errand->files->adapter == '/' ? errand->files->adapter : NULL;
        survey->is_called_off = &errand->is_called_off;
        for (int host = 0; host < hosts->count; host++)
            if (errand->unanswered[host])
                survey->hosts.items[survey->hosts.count++] = hosts->items[host];
        ok = network_choose(&errand->running->coordinator, hosts, survey->programs.mpirun.text,
                            &survey->network, err) &&
             probes_ask_hosts(survey, probes, err);
    }
    errand->complaint = (Error){0};
    for (int host = 0, asked = 0; ok && host < hosts->count; host++)
        if (errand->unanswered[host])
            take_answer(errand, host, &probes[asked++]);
    for (int i = 0; probes && i < hosts->count; i++)
        json_decref(probes[i].findings);
    free(probes);
    free(survey);
    return ok;
}

static bool call_hosts(Errand *errand, Error *err) {
    for (double end = clock_seconds() + errand->seconds;; poll(NULL, 0, BETWEEN_CALLS_MS)) {
        double left = end - clock_seconds();
        if (!ask_hosts(errand, MAX(left, errand->seconds / 4), err))
            return false;
        if (!errand->complaint.kind || clock_seconds() >= end)
            return true;
    }
}

/* ---- Planning ---- */

static bool read_model(const char *name, const char *adapter, Dtype dtype, Model *out, Error *err) {
    ModelPaths paths;
    Checkpoint *checkpoint =
        model_paths_find(name, adapter, &paths, err) ? checkpoint_open_adapted(&paths, err) : NULL;
    bool ok = checkpoint && checkpoint_check_dtype(checkpoint, dtype, err);
    if (ok)
        *out = *checkpoint_model(checkpoint);
    checkpoint_close(checkpoint);
    return ok;
}

/* A host that lacks the model is fed by another of its own replica. */
static bool check_feeders(const Errand *errand, const LaunchPlan *plan, Error *err) {
    for (int replica = 0; replica < plan->worker.replicas; replica++) {
        bool has_feeder = false;
        for (int host = 0; host < plan->hosts.count; host++)
            has_feeder |= errand->has_model[host] &&
                          hosts_count_ranks(&plan->hosts, host, launch_plan_ranks(plan, replica)) > 0;
        if (!has_feeder)
            return error_input(
                err, "the replica that starts on %s would have no host with the model. Copy %.300s there",
                launch_plan_first_host(plan, replica)->name, plan->worker.model);
    }
    return true;
}

/* The hosts also look at the files, unless that would keep requests waiting. */
static bool survey_plan(Errand *errand, const LaunchPlan *plan, Error *err) {
    errand->grounds = calloc((size_t)plan->hosts.count, sizeof(Ground));
    if (!errand->grounds)
        return error_no_memory(err);
    for (int host = 0; host < plan->hosts.count; host++)
        errand->unanswered[host] = launch_plan_count_ranks(plan, host) > 0;
    bool has_time = !errand->old_plan;
    for (int i = 0; i < MAX_REPLICAS; i++)
        has_time |= errand->old_is_ready[i];
    errand->files = has_time ? &plan->worker : NULL;
    double timeout = MAX(plan->worker.silence_timeout, has_time ? FILE_PROBE_SECONDS : LEAST_PROBE_SECONDS);
    if (!ask_hosts(errand, timeout, err))
        return false;
    *err = errand->complaint;
    return !errand->complaint.kind && (!has_time || check_feeders(errand, plan, err));
}

static bool plan_and_fit(Errand *errand, Error *err) {
    errand->lineup = calloc(1, sizeof(Lineup));
    if (!errand->lineup)
        return error_no_memory(err);
    LaunchPlan *plan = &errand->lineup->plan;
    const Settings *worker = &plan->worker;
    Model model, draft;
    BerthQuestion question = {.plan = plan,
                              .model = &model,
                              .draft = errand->intent.settings.draft_model[0] ? &draft : NULL,
                              .dtype = errand->intent.settings.dtype,
                              .tenants = errand->tenants,
                              .tenant_count = errand->tenant_count,
                              .pages_in_use = errand->pages_in_use,
                              .old_plan = errand->old_plan,
                              .old_is_ready = errand->old_is_ready};
    if (!launch_plan_add(errand->running, &errand->intent.settings, &errand->intent.hosts, plan, err) ||
        !read_model(worker->model, worker->adapter, worker->dtype, &model, err) ||
        (question.draft && !read_model(worker->draft_model, "", DTYPE_AUTO, &draft, err)))
        return false;
    model_extend_context(&model, worker->max_context);
    if (!precision_choose(&model, &question.dtype, worker->group_size, err) ||
        !survey_plan(errand, plan, err))
        return false;
    question.grounds = errand->grounds;
    if (!berth_find(&question, &errand->berth, err))
        return false;
    plan->skipped_gpus = errand->berth.skipped_gpus;
    memcpy(plan->rank_room, errand->berth.rank_room, sizeof plan->rank_room);
    return true;
}

/* A replica's ranks lie on its hosts in their order. */
static void add_tenants(Errand *errand, const Member *member, const LlmReplica *replica, bool is_old) {
    const Hosts *hosts = &member->plan->hosts, *planned = &errand->intent.hosts;
    bool on_cpu = words_start_with(replica->device, "cpu");
    for (int host = 0, first = 0; host < hosts->count; host++) {
        int count = hosts_count_ranks(hosts, host, launch_plan_ranks(member->plan, member->replica));
        int first_gpu = first == 0 ? launch_plan_first_gpu(member->plan, member->replica) : 0;
        int place = 0;
        while (count && place < planned->count &&
               !hosts_are_same(&planned->items[place], &hosts->items[host]))
            place++;
        for (int i = 0; place < planned->count && i < count && first + i < replica->rank_count; i++) {
            const LlmRank *rank = replica->ranks[first + i];
            errand->tenants[errand->tenant_count++] =
                (Tenant){.host = place,
                         .pid = rank->pid,
                         .replica = is_old ? member->replica : TENANT_OF_OTHER_MODEL,
                         .gpu = on_cpu ? TENANT_ON_CPU : first_gpu + i,
                         .tp = replica->tp,
                         .pp = replica->pp,
                         .gpu_bytes = rank->weight_bytes + rank->kv_bytes + rank->state_bytes};
        }
        first += count;
    }
}

static bool list_tenants(Errand *errand, const Portfolio *portfolio, const LlmStatus *status,
                         const Deployment *old, Error *err) {
    size_t most = 1;
    for (int i = 0; i < status->replica_count; i++)
        most += (size_t)status->replicas[i]->rank_count;
    errand->tenants = calloc(most, sizeof(Tenant));
    for (int i = 0; errand->tenants && i < portfolio->count; i++) {
        const Deployment *deployment = portfolio->services[i]->deployment;
        if (!deployment)
            continue;
        EACH_MEMBER(member, deployment->lineup) {
            const LlmReplica *replica = member_find(member, status);
            if (replica)
                add_tenants(errand, member, replica, deployment == old);
            if (!replica || deployment != old)
                continue;
            errand->pages_in_use += replica->kv_pages_used;
            errand->old_is_ready[member->replica] = deployment_find_ready(member, status) != NULL;
        }
    }
    return errand->tenants || error_no_memory(err);
}

/* ---- The thread ---- */

static void *run(void *argument) {
    Errand *errand = argument;
    errand->ok = errand->run(errand, &errand->failure);
    errand->is_over = true;
    return NULL;
}

static void release(Errand *errand) {
    lineup_free(errand->lineup);
    free(errand->tenants);
    free(errand->grounds);
    free(errand);
}

static Errand *create(const LaunchPlan *running, bool (*job)(Errand *, Error *), Error *err) {
    Errand *errand = calloc(1, sizeof *errand);
    if (!errand) {
        error_no_memory(err);
        return NULL;
    }
    errand->running = running;
    errand->run = job;
    return errand;
}

static Errand *send_off(Errand *errand, bool ok, Error *err) {
    if (ok && thread_start(&errand->thread, run, errand, err))
        return errand;
    release(errand);
    return NULL;
}

Errand *errand_call_hosts(const LaunchPlan *running, const Hosts *hosts, const bool *wanted, double seconds,
                          Error *err) {
    Errand *errand = create(running, call_hosts, err);
    if (!errand)
        return NULL;
    errand->intent.hosts = *hosts;
    errand->seconds = seconds;
    memcpy(errand->unanswered, wanted, (size_t)hosts->count * sizeof *wanted);
    return send_off(errand, true, err);
}

Errand *errand_plan(const LaunchPlan *running, const Portfolio *portfolio, const LlmStatus *status,
                    const Deployment *old, const Deployment *next, Error *err) {
    Errand *errand = create(running, plan_and_fit, err);
    if (!errand)
        return NULL;
    errand->old_plan = old ? &old->lineup->plan : NULL;
    bool ok = intent_without(&next->intent, next->lost, &errand->intent, err) &&
              list_tenants(errand, portfolio, status, old, err);
    if (next->context) {
        errand->intent.settings.max_context = next->context;
        errand->intent.settings.device = next->device;
    }
    return send_off(errand, ok, err);
}

bool errand_is_over(const Errand *errand) {
    return errand->is_over;
}

void errand_call_off(Errand *errand) {
    errand->is_called_off = true;
}

bool errand_check(const Errand *errand, Error *err) {
    if (errand->is_called_off || (!errand->ok && !errand->failure.message[0]))
        return error_runtime(err, "it was called off");
    *err = errand->failure;
    return errand->ok;
}

bool errand_has_answered(const Errand *errand, int host) {
    return !errand->unanswered[host];
}

Lineup *errand_take_lineup(Errand *errand, Berth *berth, Error *err) {
    Lineup *lineup = errand->lineup;
    if (!lineup_fill(lineup, errand->berth.keeps, err))
        return NULL;
    errand->lineup = NULL;
    *berth = errand->berth;
    return lineup;
}

/* A thread that a dead disk holds is left to the end of the process, which is near if anyone waits here. */
void errand_free(Errand *errand) {
    if (!errand)
        return;
    errand_call_off(errand);
    struct timespec deadline = {.tv_sec = time(NULL) + JOIN_SECONDS};
    if (pthread_timedjoin_np(errand->thread, NULL, &deadline) == 0)
        release(errand);
}
