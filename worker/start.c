/* Start-up, in phases that all ranks finish together. Whatever can be refused is, before a weight is read. */
#include "checkpoint/digest.h"
#include "common/clock.h"
#include "common/host/claim.h"
#include "common/host/host.h"
#include "common/host/interface.h"
#include "common/log.h"
#include "engine/advice.h"
#include "kernels/cpu/cpu.h"
#include "model/precision.h"
#include "worker/identity.h"
#include "worker/launcher.h"
#include "worker/muster.h"
#include "worker/numa.h"
#include "worker/warm_up.h"
#include "worker/warnings.h"
#include "worker/worker.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOADING "loading the weights"

enum { MOST_HOST_RANKS = 1 << 18, MOMENT_SECONDS = 2 };

/* What each rank tells all the others. */
typedef struct {
    RankResources resources;
    uint64_t held_bytes; /* by the ranks of any replica on its host */
    int cores, first_core;
} Introduction;

static bool finish_phase(Worker *worker, Muster *muster, bool ok, Error *err) {
    ok = muster_finish(muster, ok, err);
    worker->out_of_step = muster->broken;
    return ok;
}

static bool agree(Worker *worker, bool ok, Error *err) {
    return finish_phase(worker, &(Muster){.world = &worker->world}, ok, err) && ok;
}

static bool share_settings(Worker *worker, bool ok, Error *err) {
    World *world = &worker->world;
    if (!agree(worker, ok, err))
        return false;
    MPI_Bcast(&worker->settings, sizeof worker->settings, MPI_BYTE, 0, world->all);
    world->timeout = worker->settings.step_timeout;
    launcher_undo_default_binding(world);
    worker->out_of_step = !pulse_start(world, worker->settings.silence_timeout, &worker->pulse, err);
    if (!worker->out_of_step && world->rank == 0) {
        worker->vigil = vigil_start(&worker->settings, worker->gives_signs, err);
        worker->out_of_step = !worker->vigil;
    }
    return !worker->out_of_step;
}

static Introduction introduce(const Worker *worker) {
    Introduction self = {.resources = {.host = worker->world.local.begin,
                                       .pid = getpid(),
                                       .free_bytes = host_free_memory(""),
                                       .gpu = worker->gpu.gpu},
                         .cores = host_usable_cores("")};
    memcpy(self.resources.host_name, worker->world.host_name, sizeof self.resources.host_name);
    if (worker->settings.host_ranks[0] || worker->settings.host_room[0])
        self.held_bytes = host_memory_held_by("", "llm-worker");
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        while (!CPU_ISSET((size_t)self.first_core, &allowed))
            self.first_core++;
    return self;
}

/* Of one host's ranks. Those that were bound to different cores do not share them. */
static int count_sharers(const Introduction *all, int count, int rank) {
    int sharers = 1;
    for (int other = 0; other < count; other++)
        sharers += other != rank && all[other].first_core == all[rank].first_core;
    return sharers;
}

/* `all` is the ranks of every replica on the host. A replica's share of the memory counts what the others
 * have taken of theirs, so it is the same whichever starts first. */
static void share_host(Worker *worker, const Introduction *ranks, Range own, int all) {
    World *world = &worker->world;
    for (int rank = own.begin; rank < own.begin + own.count; rank++) {
        RankResources *out = &worker->ranks[rank];
        int sharers = count_sharers(ranks + own.begin, own.count, rank - own.begin) * all / own.count;
        *out = ranks[rank].resources;
        out->threads =
            worker->settings.threads ? worker->settings.threads : MAX(ranks[rank].cores / sharers, 1);
        out->shared = all > own.count;
        if (out->shared)
            out->free_bytes = MIN(out->free_bytes, (out->free_bytes + ranks[rank].held_bytes) /
                                                       (uint64_t)all * (uint64_t)own.count);
        if (rank != world->rank)
            continue;
        world->crowded = out->threads * sharers > ranks[rank].cores;
        worker->sharers = count_sharers(ranks + own.begin, own.count, rank - own.begin);
        worker->sharer = count_sharers(ranks + own.begin, rank - own.begin, rank - own.begin) - 1;
    }
}

static bool share_hosts(Worker *worker, const Introduction *ranks, Error *err) {
    const char *list = worker->settings.host_ranks, *at = list;
    int size = worker->world.size;
    for (Range own = {0}; own.begin < size; own = (Range){own.begin + own.count, 0}) {
        while (own.begin + own.count < size && ranks[own.begin + own.count].resources.host == own.begin)
            own.count++;
        char *end;
        long all = strtol(at, &end, 10);
        if (list[0] &&
            (all < own.count || all > MOST_HOST_RANKS || *end != (own.begin + own.count < size ? ',' : '\0')))
            return error_input(
                err, "--host-ranks %.200s must give one number for each host, and at least %d for %s", list,
                own.count, ranks[own.begin].resources.host_name);
        share_host(worker, ranks, own, list[0] ? (int)all : own.count);
        at = end + (*end == ',');
    }
    return true;
}

/* A replica that takes another's place plans on the memory that it will inherit, and not on what is free. It
 * never counts on more than ranks could give back. */
static bool take_room(Worker *worker, const Introduction *ranks, Error *err) {
    const char *list = worker->settings.host_room, *at = list;
    uint64_t room = 0;
    for (int rank = 0; list[0] && rank < worker->world.size; rank++) {
        const Introduction *own = &ranks[rank];
        if (own->resources.host == rank) {
            char *end;
            room = MIN(strtoull(at, &end, 10), BUDGET_UNLIMITED / KIB) * KIB;
            bool is_last = ranks[worker->world.size - 1].resources.host == rank;
            if (room == 0 || *end != (is_last ? '\0' : ','))
                return error_input(err, "--host-room %.200s must give one number of KiB for each host", list);
            at = end + !is_last;
        }
        worker->ranks[rank].free_bytes = MIN(room, own->resources.free_bytes + own->held_bytes);
    }
    return true;
}

static bool meet_other_ranks(Worker *worker, Introduction *all, Error *err) {
    World *world = &worker->world;
    Introduction self = introduce(worker);
    MPI_Allgather(&self, sizeof self, MPI_BYTE, all, sizeof self, MPI_BYTE, world->all);
    return share_hosts(worker, all, err) && take_room(worker, all, err);
}

static bool choose_precision(Worker *worker, Error *err) {
    worker->model = *checkpoint_model(worker->checkpoint);
    if (model_extend_context(&worker->model, worker->settings.max_context) && worker->world.rank == 0)
        log_line("warning: --max-context %d is past the model's unscaled context of %d, so every request, "
                 "however short, gets the RoPE frequencies of that length",
                 worker->settings.max_context, checkpoint_model(worker->checkpoint)->context);
    worker->placement.dtype = worker->settings.dtype;
    return checkpoint_check_dtype(worker->checkpoint, worker->settings.dtype, err) &&
           precision_choose(&worker->model, &worker->placement.dtype, worker->settings.group_size, err);
}

static bool tell_nccl_the_interface(const Settings *settings, Error *err) {
    Interface interface;
    char exactly[1 + sizeof interface.name];
    if (!settings->interface[0])
        return true;
    if (!interface_find(settings->interface, &interface, err))
        return false;
    snprintf(exactly, sizeof exactly, "=%s", interface.name);
    return setenv("NCCL_SOCKET_IFNAME", exactly, true) == 0 || error_no_memory(err);
}

static bool choose_device(Worker *worker, Error *err) {
    vigil_advance(worker->vigil, "opening the devices");
    bool ok = device_choose(&worker->gpu, &worker->world, &worker->settings, &worker->model,
                            worker->placement.dtype, err);
    return agree(worker, ok, err) &&
           agree(worker, device_check_distinct(&worker->gpu, &worker->world, err), err);
}

static bool open_model(Worker *worker, Error *err) {
    vigil_advance(worker->vigil, "opening the model");
    Supply *supply = &worker->supply;
    *supply = (Supply){.world = &worker->world, .out_of_step = &worker->out_of_step};
    if (!supply_find(supply, worker->settings.model, worker->settings.adapter, &worker->paths, err) ||
        !supply_open(supply, &worker->paths, &worker->checkpoint, err))
        return false;
    Introduction *all = calloc((size_t)worker->world.size, sizeof *all);
    worker->ranks = calloc((size_t)worker->world.size, sizeof *worker->ranks);
    bool ok =
        ((all && worker->ranks) || error_no_memory(err)) && tell_nccl_the_interface(&worker->settings, err);
    ok = agree(worker, ok && choose_precision(worker, err), err) &&
         agree(worker,
               identity_check_copy(&worker->world, worker->checkpoint, model_paths_name(&worker->paths),
                                   supply_source_host(supply), err),
               err) &&
         choose_device(worker, err) && meet_other_ranks(worker, all, err);
    free(all);
    return ok;
}

static Budget budget_of(const Worker *worker) {
    return (Budget){&worker->model,     worker->placement.dtype,          worker->ranks,
                    worker->world.size, budget_wishes(&worker->settings), worker->draft.room};
}

static bool open_draft(Worker *worker, Error *err) {
    const char *name = worker->settings.draft_model;
    Supply *supply = &worker->draft_supply;
    *supply = (Supply){.world = &worker->world, .out_of_step = &worker->out_of_step, .only_for_first = true};
    if (name[0] && !(supply_find(supply, name, "", &worker->draft.paths, err) &&
                     supply_open(supply, &worker->draft.paths, &worker->draft.checkpoint, err)))
        return error_context(err, "--draft-model %s", name);
    Budget budget = budget_of(worker);
    bool ok = worker->world.rank > 0 ||
              rank_draft_open(&worker->draft, &worker->settings, &worker->paths, &budget, err);
    if (!agree(worker, ok, err))
        return false;
    MPI_Bcast(&worker->draft.room, sizeof worker->draft.room, MPI_BYTE, 0, worker->world.all);
    return true;
}

/* A GPU that holds the weights and lacks only room for the cache is refused after connecting, so that the
 * advice allows for what NCCL takes. One that is fuller might have no room for NCCL either. */
static bool is_hopeless(const Fit *fit) {
    const Account *tightest = &fit->tightest;
    return !fit->fits && (tightest->kind != ACCOUNT_GPU || account_pages(tightest, &fit->limits) < 0);
}

bool worker_agree_soon(Worker *worker, bool ok, double grace, Error *err) {
    if (ok)
        return agree(worker, true, err);
    World hurried = worker->world;
    hurried.timeout = grace;
    Error own = *err;
    finish_phase(worker, &(Muster){.world = &hurried}, false, err);
    if (worker->out_of_step)
        *err = own;
    return false;
}

/* The grace ends before the others' timeouts, which would hide the reason. */
static bool agree_after_nccl(Worker *worker, bool ok, Error *err) {
    double timeout = worker->world.timeout;
    return worker_agree_soon(worker, ok, timeout > 0 ? MIN(timeout / 2, MOMENT_SECONDS) : MOMENT_SECONDS,
                             err);
}

/* NCCL's memory must be taken before the caches are sized. A first fit says who talks to whom, which no
 * amount of memory changes, and how large a step can be. The real plan is then made on what is left. */
static bool connect_gpus(Worker *worker, Error *err) {
    RankGpu *gpu = &worker->gpu;
    const World *world = &worker->world;
    if (!gpu->backend || world->size == 1)
        return true;
    vigil_advance(worker->vigil, "connecting the GPUs");
    Budget budget = budget_of(worker);
    Fit fit;
    bool ok = budget_fit(&budget, &fit, err) && (!is_hopeless(&fit) || advice_refuse(&budget, &fit, err));
    ok = agree(worker, ok, err) && agree(worker, device_share_ids(gpu, world, &fit.plan, err), err) &&
         agree_after_nccl(worker, device_join(gpu, world, &fit.plan, err), err) &&
         agree_after_nccl(worker,
                          pipeline_rehearse(gpu, &fit.plan, world->rank, fit.limits.max_batch_tokens,
                                            worker->model.hidden, err),
                          err);
    plan_free(&fit.plan);
    if (!ok)
        return false;
    worker->ranks[world->rank].gpu = gpu->gpu;
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, worker->ranks, sizeof *worker->ranks, MPI_BYTE, world->all);
    device_name_nccl(gpu);
    return true;
}

static bool make_plan(Worker *worker, Error *err) {
    const Model *model = &worker->model;
    Dtype dtype = worker->placement.dtype;
    Budget budget = budget_of(worker);
    Fit fit;
    bool ok = budget_fit(&budget, &fit, err) && (fit.fits || advice_refuse(&budget, &fit, err));
    worker->plan = fit.plan;
    worker->limits = fit.limits;
    if (!ok)
        return false;
    Need need = budget_need(&budget, &fit, worker->world.rank);
    worker->loading_bytes = budget_loading_bytes(&need);
    Need on_host = worker->gpu.backend ? budget_need_beside_gpu(&need) : need;
    claim_publish(need_total_bytes(&on_host, &fit.limits));
    worker->placement =
        (Placement){.model = model, .shard = &worker->plan.shards[worker->world.rank], .dtype = dtype};
    return true;
}

/* Every rank has published its claim by now, so of two replicas that start at once, one sees the other. */
static void warn_of_contested_memory(const Worker *worker) {
    const World *world = &worker->world;
    int *pids = world->rank == world->local.begin ? calloc((size_t)world->local.count, sizeof *pids) : NULL;
    for (int i = 0; pids && i < world->local.count; i++)
        pids[i] = worker->ranks[world->local.begin + i].pid;
    Contest contest;
    if (pids && claim_is_contested(pids, world->local.count, &contest))
        log_line(
            "warning: %s has %s free, and this replica will take %s as its KV cache fills, but others (such "
            "as pid %d) have yet to take %s. Give each --memory or --kv-tokens, or one may be killed",
            world->host_name, size_text(contest.free).text, size_text(contest.own).text,
            contest.largest_other, size_text(contest.others).text);
    free(pids);
}

static bool open_device(Worker *worker, Error *err) {
    int threads = worker->ranks[worker->world.rank].threads;
    if (!worker->gpu.backend)
        numa_place(worker->sharer, worker->sharers, threads);
    worker->pool = pool_create(threads, err);
    if (!worker->pool)
        return false;
    worker->placement.backend = worker->gpu.backend;
    if (!worker->gpu.backend)
        worker->placement.backend =
            cpu_backend_create(cpu_isa_name(worker->settings.cpu_isa), worker->pool, err);
    return worker->placement.backend;
}

static bool open_link(Worker *worker, Error *err) {
    vigil_advance(worker->vigil, "reading the tokenizer");
    const Placement *placement = &worker->placement;
    LinkRank *ranks = calloc((size_t)worker->world.size, sizeof *ranks);
    if (!ranks)
        return error_no_memory(err);
    Budget budget = budget_of(worker);
    Fit fit = {.plan = worker->plan, .limits = worker->limits};
    for (int rank = 0; rank < worker->world.size; rank++) {
        const Shard *shard = &worker->plan.shards[rank];
        Need need = budget_need(&budget, &fit, rank);
        ranks[rank] = (LinkRank){.pid = worker->ranks[rank].pid,
                                 .stage = shard->stage,
                                 .threads = worker->ranks[rank].threads,
                                 .layers = shard->layers,
                                 .heads = shard_heads(placement->model, shard),
                                 .weight_bytes = need.weights,
                                 .kv_bytes = need_cache_bytes(&need, &fit.limits),
                                 .state_bytes = need.state};
        memcpy(ranks[rank].host, worker->ranks[rank].host_name, sizeof ranks[rank].host);
    }
    PrecisionName precision = precision_name(placement->model, placement->dtype);
    LinkReplica replica = {.model_folder = model_paths_name(&worker->paths),
                           .name = worker->settings.replica_name,
                           .served_name = worker->settings.served_model_name,
                           .version = worker->settings.model_version,
                           .family = placement->model->family->model_type,
                           .dtype = precision.text,
                           .device = placement->backend->name,
                           .fingerprint = checkpoint_fingerprint(worker->checkpoint),
                           .limits = worker->limits,
                           .tp = worker->plan.tp,
                           .pp = worker->plan.pp,
                           .ranks = ranks,
                           .rank_count = worker->world.size};
    Tokenizer *tokenizer =
        identity_describe(&worker->paths, &worker->model, &replica.files, &replica.traits, err);
    worker->grammars = tokenizer ? grammars_create(tokenizer, &worker->model, err) : NULL;
    tokenizer_free(tokenizer);
    if (worker->grammars) {
        replica.end_tokens = worker->model.eos;
        replica.end_token_count = worker->model.eos_count;
        worker->link = link_open(&worker->settings, &replica, err);
    }
    text_files_free(&replica.files);
    free(ranks);
    return worker->link;
}

static void log_plan(const Worker *worker) {
    const Placement *placement = &worker->placement;
    const Limits *limits = &worker->limits;
    const Settings *settings = &worker->settings;
    if (!settings->max_context && !settings->kv_tokens && limits->max_context < placement->model->context)
        log_line("warning: memory holds a context of %d tokens, not the model's %d", limits->max_context,
                 placement->model->context);
    Budget budget = budget_of(worker);
    if (budget_lowered_requests(&budget, limits))
        log_line("warning: memory for recurrent state lowers --max-requests to %d", limits->max_requests);
    if (!worker->gives_signs) /* llm-cluster has read all the settings itself */
        supply_warn(&worker->supply, &worker->paths);
    if (!settings->quiet || worker->gives_signs) {
        supply_log(&worker->supply, &worker->paths);
        supply_log(&worker->draft_supply, &worker->draft.paths);
    }
    if (settings->quiet)
        return;
    if (worker->paths.adapter.text[0])
        log_line(MERGING_LINE, worker->paths.adapter.text, worker->paths.base.text);
    log_line("loading %s in %s on %s: ranks %d, tp %d, pp %d, threads a rank %d",
             placement->model->family->model_type, precision_name(placement->model, placement->dtype).text,
             placement->backend->name, worker->world.size, worker->plan.tp, worker->plan.pp,
             worker->ranks[0].threads);
    log_line("limits: context %d, input %d, batch %d, KV cache %d tokens; %d requests at once",
             limits->max_context, limits->max_input_tokens, limits->max_batch_tokens,
             limits->kv_pages * PAGE_TOKENS, limits->max_requests);
    if (limits->window_pages)
        log_line("layers with a window hold each request's last %d tokens, and %d in all", limits->window,
                 limits->window_pages * PAGE_TOKENS);
    if (limits->state_slots)
        log_line("recurrent state has %d slots: %d for requests and %d for the prefix cache",
                 limits->state_slots, limits->max_requests, limits->state_slots - limits->max_requests);
}

static bool report_own_progress(void *muster, double share, Error *err) {
    return muster_report(muster, share) || error_runtime(err, "another rank has stopped");
}

static bool report_replica_progress(void *context, double share) {
    Worker *worker = context;
    if (share > worker->loaded_share)
        vigil_advance(worker->vigil, LOADING);
    worker->loaded_share = share;
    link_report_progress(worker->link, share);
    return !*worker->stop_wanted;
}

/* The draft model comes first, and is no part of the replica's progress. */
static bool report_draft_progress(void *context, double share, Error *err) {
    Muster *muster = context;
    (void)share;
    vigil_advance(((Worker *)muster->context)->vigil, LOADING);
    return report_own_progress(muster, 0, err);
}

static bool load(Worker *worker, Error *err) {
    Muster muster = {.world = &worker->world, .context = worker};
    if (worker->world.rank == 0) {
        muster.heard = report_replica_progress;
        vigil_end_signs(worker->vigil); /* the coordinator hears from it now */
        vigil_advance(worker->vigil, LOADING);
        log_plan(worker);
    }
    double start = clock_seconds();
    WeightDigest digest = {.source = checkpoint_source(worker->checkpoint),
                           .model = &worker->model,
                           .plan = &worker->plan,
                           .rank = worker->world.rank};
    Stream stream = {.source = digest_source(&digest),
                     .progress = {&muster, report_own_progress},
                     .pool = worker->pool,
                     .buffer_bytes = worker->loading_bytes};
    Stream draft_stream = {.progress = {&muster, report_draft_progress},
                           .pool = worker->pool,
                           .buffer_bytes = worker->loading_bytes};
    supply_trim(&worker->supply);
    supply_trim(&worker->draft_supply);
    Pool *wide = NULL, *draft_wide = NULL;
    bool ok =
        supply_widen(&worker->supply, &stream, &wide, err) &&
        supply_widen(&worker->draft_supply, &draft_stream, &draft_wide, err) &&
        pipeline_open(&worker->pipeline, &worker->world, &worker->plan, &worker->limits, &worker->gpu, err) &&
        rank_draft_load(&worker->draft, &worker->settings, &worker->gpu, worker->pool, draft_stream,
                        worker->limits.draft_pages, err) &&
        weights_load(&worker->placement, &stream, &worker->weights, err);
    pool_destroy(wide);
    pool_destroy(draft_wide);
    if (ok)
        worker->forward = forward_create(&worker->placement, &worker->weights, &worker->limits,
                                         &worker->pipeline.collectives, err);
    if (!finish_phase(worker, &muster, worker->forward, err) || !worker_warm_up(worker, err))
        return false;
    uint64_t own_sum = digest.sum;
    MPI_Reduce(&own_sum, &worker->weights_digest, 1, MPI_UINT64_T, MPI_SUM, 0, worker->world.all);
    if (worker->world.rank == 0)
        warn_of_model(worker);
    if (worker->world.rank == 0 && !worker->settings.quiet)
        log_line("ready after %.1f s", clock_seconds() - start);
    return true;
}

static bool go_through_phases(Worker *worker, Error *err) {
    if (!open_model(worker, err) || !open_draft(worker, err) || !connect_gpus(worker, err) ||
        !agree(worker, make_plan(worker, err) && open_device(worker, err), err))
        return false;
    if (!worker->settings.host_room[0]) /* whoever gave that has counted the claims */
        warn_of_contested_memory(worker);
    return (!worker->settings.trace[0] || agree(worker,
                                                trace_open(worker->world.all, worker->world.host_name,
                                                           worker->settings.trace, &worker->world.trace, err),
                                                err)) &&
           agree(worker, worker->world.rank > 0 || open_link(worker, err), err) && load(worker, err);
}

bool worker_start(Worker *worker, bool ok, Error *err) {
    ok = share_settings(worker, ok, err) && go_through_phases(worker, err);
    if (!worker->out_of_step) {
        supply_close(&worker->draft_supply);
        supply_close(&worker->supply);
    }
    vigil_stop(worker->vigil);
    worker->vigil = NULL;
    return ok;
}

void worker_free(Worker *worker) {
    grammars_free(worker->grammars);
    rank_draft_free(&worker->draft);
    forward_free(worker->forward);
    if (worker->pipeline.world)
        pipeline_close(&worker->pipeline);
    weights_free(&worker->weights);
    Backend *backend = worker->gpu.backend ? worker->gpu.backend : worker->placement.backend;
    if (backend)
        backend->destroy(backend);
    pool_destroy(worker->pool);
    plan_free(&worker->plan);
    free(worker->ranks);
    checkpoint_close(worker->checkpoint);
}
