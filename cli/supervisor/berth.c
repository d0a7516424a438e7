#include "cli/supervisor/berth.h"

#include "engine/advice.h"
#include "kernels/backend.h"

#include <stdlib.h>
#include <string.h>

#define SPARED_SHARE 0.05 /* of what is free, while old and new replicas both run */
#define FAIR_CACHE 0.9    /* of the cache that new replicas would have if no old one stayed */

static bool uses_gpus(const BerthQuestion *question) {
    const Settings *worker = &question->plan->worker;
    if (worker->device != DEVICE_AUTO || settings_cpu_only(worker))
        return worker->device == DEVICE_CUDA;
    for (int host = 0; host < question->plan->hosts.count; host++)
        if (question->grounds[host].gpu_count > 0)
            return true;
    return false;
}

static bool is_leaving(const Tenant *tenant, const Berth *berth) {
    return tenant->replica != TENANT_OF_OTHER_MODEL && !berth->keeps[tenant->replica];
}

/* ---- Which old replicas can stay ---- */

/* The context and the device are those that the old replicas came to have. */
static bool have_same_settings(const Settings *first, const Settings *second) {
    SettingSet compared =
        (SETTINGS_OF_REPLICA | SETTING_BIT(SETTING_RANKS) | SETTING_BIT(SETTING_MODEL_VERSION)) &
        ~(SETTING_BIT(SETTING_MAX_CONTEXT) | SETTING_BIT(SETTING_DEVICE));
    for (SettingId id = 0; id < SETTING_COUNT; id++) {
        const Option *option = settings_option(id);
        OptionScratch one, other;
        bool is_unchanged = !memcmp((const char *)first + option->offset,
                                    (const char *)second + option->offset, option->size);
        if (compared & SETTING_BIT(id) && !is_unchanged &&
            (option->kind != OPTION_TEXT ||
             strcmp(option_format(option, first, &one), option_format(option, second, &other)) != 0))
            return false;
    }
    return true;
}

static int next_host_of(const LaunchPlan *plan, int replica, int host) {
    while (host < plan->hosts.count &&
           !hosts_count_ranks(&plan->hosts, host, launch_plan_ranks(plan, replica)))
        host++;
    return host;
}

/* A replica that took its threads from its share of a host stays only if that share does. */
static bool has_same_place(const BerthQuestion *question, int replica) {
    const LaunchPlan *old = question->old_plan, *plan = question->plan;
    Range ranks = launch_plan_ranks(plan, replica);
    bool shares_cores = !plan->worker.threads && !uses_gpus(question);
    int was = next_host_of(old, replica, 0), is = next_host_of(plan, replica, 0);
    if (uses_gpus(question) && launch_plan_first_gpu(old, replica) !=
                                   launch_plan_first_gpu(plan, replica) + (is == 0 ? old->skipped_gpus : 0))
        return false;
    for (; was < old->hosts.count && is < plan->hosts.count;
         was = next_host_of(old, replica, was + 1), is = next_host_of(plan, replica, is + 1)) {
        if (!hosts_are_same(&old->hosts.items[was], &plan->hosts.items[is]) ||
            hosts_count_ranks(&old->hosts, was, ranks) != hosts_count_ranks(&plan->hosts, is, ranks) ||
            (shares_cores && launch_plan_count_ranks(old, was) != launch_plan_count_ranks(plan, is)))
            return false;
    }
    return true;
}

static bool find_keepable(const BerthQuestion *question, bool *keeps) {
    const LaunchPlan *old = question->old_plan, *plan = question->plan;
    if (!old || !have_same_settings(&old->worker, &plan->worker))
        return false;
    bool has_any = false;
    for (int i = 0; i < MIN(old->worker.replicas, plan->worker.replicas); i++) {
        keeps[i] = question->old_is_ready[i] && has_same_place(question, i);
        has_any |= keeps[i];
    }
    return has_any;
}

/* ---- Memory ---- */

typedef struct {
    uint64_t inherited; /* held by ranks that leave */
    uint64_t promised;  /* claimed, and not yet taken, by ranks that stay */
    uint64_t needed;    /* by the new ranks, until the old have gone */
    int new_ranks;
} Ledger;

typedef struct {
    const BerthQuestion *question;
    Berth *berth;
    bool on_gpus, has_leavers;
    Ledger *ledgers;      /* for each host */
    RankResources *ranks; /* of the replica in hand */
} Trial;

static uint64_t less(uint64_t bytes, uint64_t taken) {
    return bytes - MIN(bytes, taken);
}

static void fill_ledgers(Trial *trial) {
    const BerthQuestion *question = trial->question;
    const LaunchPlan *plan = question->plan;
    for (const Tenant *tenant = question->tenants; tenant < question->tenants + question->tenant_count;
         tenant++) {
        if (is_leaving(tenant, trial->berth))
            trial->ledgers[tenant->host].inherited += tenant->held;
        else
            trial->ledgers[tenant->host].promised += tenant->untaken;
        trial->has_leavers |= is_leaving(tenant, trial->berth);
    }
    for (int host = 0; host < plan->hosts.count; host++) {
        Ledger *ledger = &trial->ledgers[host];
        for (int i = 0; i < plan->worker.replicas; i++)
            if (!trial->berth->keeps[i])
                ledger->new_ranks += hosts_count_ranks(&plan->hosts, host, launch_plan_ranks(plan, i));
        uint64_t room = less(question->grounds[host].free_bytes + ledger->inherited, ledger->promised);
        if (ledger->new_ranks)
            trial->berth->rank_room[host] = MAX(room / (uint64_t)ledger->new_ranks, 1);
    }
}

/* As a new rank would find it once the old ones have gone. */
static Gpu describe_gpu(const Trial *trial, int host, int number) {
    const BerthQuestion *question = trial->question;
    Gpu gpu = question->grounds[host].gpus[number];
    if (!gpu.present)
        return (Gpu){.present = true, .number = number, .free_bytes = BUDGET_UNLIMITED};
    gpu.is_unconnected = true;
    for (const Tenant *tenant = question->tenants; tenant < question->tenants + question->tenant_count;
         tenant++) {
        if (tenant->host == host && tenant->gpu == number && is_leaving(tenant, trial->berth)) {
            /* What it took by opening the GPU is not added, since the new rank will take as much. */
            uint64_t returned = tenant->gpu_bytes + GPU_SCRATCH_BYTES +
                                budget_connection_bytes(tenant->tp, tenant->pp, gpu.total_bytes);
            gpu.free_bytes = MIN(gpu.free_bytes + returned, gpu_free_once_open(gpu.total_bytes));
            return gpu;
        }
    }
    gpu.free_bytes = gpu_free_once_open(gpu.free_bytes);
    return gpu;
}

static bool describe_ranks(Trial *trial, int replica, Error *err) {
    const LaunchPlan *plan = trial->question->plan;
    Range ranks = launch_plan_ranks(plan, replica);
    RankResources *rank = trial->ranks;
    for (int host = 0; host < plan->hosts.count; host++) {
        const Ground *ground = &trial->question->grounds[host];
        int own = hosts_count_ranks(&plan->hosts, host, ranks), all = launch_plan_count_ranks(plan, host);
        int first_gpu = rank == trial->ranks ? launch_plan_first_gpu(plan, replica) : 0;
        first_gpu += host == 0 ? trial->berth->skipped_gpus : 0;
        if (own && trial->on_gpus && first_gpu + own > ground->gpu_count)
            return error_input(err, "%s would need %d GPU%s, and has %d. Lower -n or --replicas",
                               plan->hosts.items[host].name, first_gpu + own, first_gpu + own == 1 ? "" : "s",
                               ground->gpu_count);
        for (int i = 0; i < own; i++, rank++) {
            *rank = (RankResources){.host = host,
                                    .threads = plan->worker.threads ? plan->worker.threads
                                                                    : MAX(ground->cores / all, 1),
                                    .free_bytes = trial->berth->rank_room[host] * (uint64_t)own,
                                    .shared = all > own || trial->ledgers[host].promised > 0};
            if (trial->on_gpus)
                rank->gpu = describe_gpu(trial, host, first_gpu + i);
            snprintf(rank->host_name, sizeof rank->host_name, "%.63s", plan->hosts.items[host].name);
        }
    }
    return true;
}

static bool fits_in(uint64_t needed, uint64_t free_bytes) {
    return (double)needed <= (1 - SPARED_SHARE) * (double)free_bytes;
}

/* Without NVML, a GPU's memory is unknown, and it is taken to have room unless a rank is on it. */
static bool gpu_has_room_now(const BerthQuestion *question, const RankResources *rank, uint64_t needed) {
    const Gpu *gpu = &question->grounds[rank->host].gpus[rank->gpu.number];
    if (gpu->present)
        return fits_in(needed, gpu_free_once_open(gpu->free_bytes));
    for (int i = 0; i < question->tenant_count; i++)
        if (question->tenants[i].host == rank->host && question->tenants[i].gpu == rank->gpu.number)
            return false;
    return true;
}

/* Notes what a replica takes while the old ones still run. */
static void charge_overlap(Trial *trial, const Budget *budget, const Fit *fit) {
    Limits touched = fit->limits;
    int one_request = CEIL_DIV(touched.max_context, PAGE_TOKENS);
    touched.kv_pages = MIN(touched.kv_pages, MAX(one_request, trial->question->pages_in_use));
    touched.window_pages = MIN(touched.window_pages, touched.kv_pages);
    for (int i = 0; i < budget->rank_count; i++) {
        const RankResources *rank = &budget->ranks[i];
        Need need = budget_need(budget, fit, i);
        if (rank->gpu.present) {
            uint64_t needed = need_total_bytes(&need, &fit->limits) +
                              budget_connection_bytes(fit->plan.tp, fit->plan.pp, rank->gpu.total_bytes);
            trial->berth->has_room_for_both &= gpu_has_room_now(trial->question, rank, needed);
            need = budget_need_beside_gpu(&need);
        }
        trial->ledgers[rank->host].needed += need_total_bytes(&need, &touched);
    }
}

static bool refuse(const Trial *trial, const Budget *budget, const Fit *fit, Error *err) {
    advice_refuse(budget, fit, err);
    const RankResources *rank = &budget->ranks[fit->tightest.ranks.begin];
    uint64_t promised = trial->ledgers[rank->host].promised;
    if (fit->tightest.kind != ACCOUNT_HOST || promised == 0)
        return false;
    return error_context(err,
                         "other replicas on %s keep %s for their KV caches, which `scale --kv-tokens` lowers",
                         rank->host_name, size_text(promised).text);
}

static bool fit_replica(Trial *trial, int replica, Error *err) {
    const BerthQuestion *question = trial->question;
    const Settings *worker = &question->plan->worker;
    if (!describe_ranks(trial, replica, err))
        return false;
    Budget budget = {question->model, question->dtype, trial->ranks, worker->ranks,
                     .wishes = budget_wishes(worker)};
    if (question->draft)
        budget.draft = budget_draft_room(&budget, question->draft);
    Fit fit;
    bool ok = budget_fit(&budget, &fit, err) && (fit.fits || refuse(trial, &budget, &fit, err));
    if (ok) {
        trial->berth->kv_pages = MIN(trial->berth->kv_pages, fit.limits.kv_pages);
        charge_overlap(trial, &budget, &fit);
    }
    plan_free(&fit.plan);
    return ok;
}

/* Completes a berth that has its `keeps` and `skipped_gpus`. */
static bool try_berth(const BerthQuestion *question, Berth *berth, Error *err) {
    const LaunchPlan *plan = question->plan;
    Trial trial = {.question = question,
                   .berth = berth,
                   .on_gpus = uses_gpus(question),
                   .ledgers = calloc((size_t)plan->hosts.count, sizeof(Ledger)),
                   .ranks = calloc((size_t)plan->worker.ranks, sizeof(RankResources))};
    bool ok = (trial.ledgers && trial.ranks) || error_no_memory(err);
    ok = ok && (!trial.on_gpus ||
                hosts_check_own_gpus(&plan->hosts, plan->worker.ranks, plan->worker.replicas, err));
    berth->has_room_for_both = true;
    berth->kv_pages = INT_MAX;
    if (ok)
        fill_ledgers(&trial);
    for (int i = 0; ok && i < plan->worker.replicas; i++)
        ok = berth->keeps[i] || fit_replica(&trial, i, err);
    for (int host = 0; ok && host < plan->hosts.count; host++) {
        const Ledger *ledger = &trial.ledgers[host];
        berth->has_room_for_both &=
            fits_in(ledger->needed, less(question->grounds[host].free_bytes, ledger->promised));
    }
    berth->has_room_for_both |= !trial.has_leavers;
    free(trial.ledgers);
    free(trial.ranks);
    return ok;
}

/* GPUs that no rank has are tried first. Only a replica's first host can skip any. */
static bool replace_all(const BerthQuestion *question, Berth *out, Error *err) {
    *out = (Berth){0};
    for (const Tenant *tenant = question->tenants; tenant < question->tenants + question->tenant_count;
         tenant++)
        if (tenant->host == 0)
            out->skipped_gpus = MAX(out->skipped_gpus, tenant->gpu + 1);
    if (out->skipped_gpus > 0 && uses_gpus(question) && try_berth(question, out, err))
        return true;
    /* The old replicas' own GPUs come next, since another model may have the first ones. */
    *out = (Berth){.skipped_gpus = INT_MAX};
    for (const Tenant *tenant = question->tenants; tenant < question->tenants + question->tenant_count;
         tenant++)
        if (tenant->host == 0 && tenant->gpu >= 0 && is_leaving(tenant, out))
            out->skipped_gpus = MIN(out->skipped_gpus, tenant->gpu);
    Berth on_own = *out;
    bool has_own = on_own.skipped_gpus > 0 && on_own.skipped_gpus < INT_MAX && uses_gpus(question);
    *out = (Berth){0};
    bool fits_on_first = try_berth(question, out, err);
    Error ignored;
    if (!has_own || !try_berth(question, &on_own, &ignored) ||
        (fits_on_first && out->kv_pages >= on_own.kv_pages))
        return fits_on_first;
    *out = on_own;
    return true;
}

bool berth_find(const BerthQuestion *question, Berth *out, Error *err) {
    bool can_replace = replace_all(question, out, err);
    Berth keeping = {0};
    if (!find_keepable(question, keeping.keeps))
        return can_replace;
    keeping.skipped_gpus = question->old_plan->skipped_gpus;
    Error ignored;
    if (!try_berth(question, &keeping, &ignored) ||
        (can_replace && keeping.kv_pages < FAIR_CACHE * out->kv_pages))
        return can_replace;
    *out = keeping;
    return true;
}
