#include "engine/budget.h"

#include "engine/footprint.h"
#include "engine/step.h"
#include "engine/window.h"
#include "model/stream.h"

#include <stdlib.h>

enum {
    USUAL_BATCH_TOKENS = 512,
    LEAST_BATCH_TOKENS = 16,
    USUAL_REQUESTS = 64,
    LEAST_CONTEXT = 256, /* that is worth starting with, unless the user asks for less */
    MOST_PAGES = MODEL_MAX_CONTEXT / PAGE_TOKENS,
};

/* A GPU reads its weights in the time that some 300 tokens take to multiply. At 4,096 that is a small part of
 * a step, even where an expert gets a sixteenth of the rows, and more would only hold up running answers. */
enum {
    MOST_GPU_BATCH_TOKENS = 4096,
    GPU_MIB_A_BATCH_TOKEN = 7, /* so that a card which is sold as 16 GB, and has a little less, gets 2,048 */
    FAIR_LOSS = 10,            /* a larger batch may cost one part in so many of the KV cache */
};

/* What a limit is, at most, if the user has not chosen. */
typedef struct {
    int batch_tokens, requests;
} UsualLimits;

/* Slots of recurrent state. A running request has one, and keeps two or three snapshots fresh. */
enum {
    LEAST_SNAPSHOTS = 1, /* so that a request can start from one while all the others run */
    USUAL_SNAPSHOTS_A_REQUEST = 4,
    SPARE_SNAPSHOTS = 8,       /* so that even one request at a time can serve several conversations */
    LEAST_SLOTS_A_REQUEST = 3, /* where the user has not chosen how many run */
};

Wishes budget_wishes(const Settings *settings) {
    return (Wishes){.tp = settings->tp,
                    .pp = settings->pp,
                    .memory = settings->memory,
                    .max_context = settings->max_context,
                    .max_input_tokens = settings->max_input_tokens,
                    .max_batch_tokens = settings->max_batch_tokens,
                    .max_requests = settings->max_requests,
                    .kv_tokens = settings->kv_tokens};
}

DraftRoom budget_draft_room(const Budget *budget, const Model *draft) {
    const Wishes *wishes = &budget->wishes;
    return draft_room(draft, draft_dtype(draft, budget->dtype),
                      wishes->max_context ? wishes->max_context : budget->model->context,
                      wishes->max_requests ? wishes->max_requests : USUAL_REQUESTS, budget->ranks->threads,
                      budget->ranks->gpu.present);
}

static uint64_t draft_bytes(const DraftRoom *room, int pages) {
    return room->weights + room->work + room->state + room->page * (uint64_t)pages;
}

Need budget_need(const Budget *budget, const Fit *fit, int rank) {
    const Shard *shard = &fit->plan.shards[rank];
    const RankResources *own = &budget->ranks[rank];
    uint64_t steps = (uint64_t)footprint_steps(shard, own->gpu.present);
    Need need = {
        .weights = shard_weight_bytes(budget->model, shard, budget->dtype),
        .work = footprint_work_bytes(budget->model, shard, &fit->limits, own->threads, own->gpu.present),
        .page_work = steps * step_bytes_a_page(),
        .page = footprint_page_bytes(budget->model, shard, STATE_PAGED, budget->dtype, own->gpu.present),
        .window_page =
            footprint_page_bytes(budget->model, shard, STATE_WINDOWED, budget->dtype, own->gpu.present)};
    need.step = steps * step_bytes_without_pages(&fit->limits);
    need.work += need.step;
    need.slot = footprint_slot_bytes(budget->model, shard);
    need.state = need.slot * (uint64_t)fit->limits.state_slots;
    if (own->gpu.present)
        need.work += GPU_SCRATCH_BYTES;
    if (rank == 0) {
        need.draft = draft_bytes(&budget->draft, fit->limits.draft_pages);
        need.draft_page = budget->draft.page;
    }
    return need;
}

uint64_t need_work_bytes(const Need *need, const Limits *limits) {
    return need->work + need->page_work * (uint64_t)limits->kv_pages;
}

uint64_t need_cache_bytes(const Need *need, const Limits *limits) {
    return need->page * (uint64_t)footprint_pages(limits, STATE_PAGED) +
           need->window_page * (uint64_t)footprint_pages(limits, STATE_WINDOWED);
}

static uint64_t bytes_beside_cache(const Need *need) {
    return need->weights + need->work + need->state + need->draft;
}

uint64_t need_total_bytes(const Need *need, const Limits *limits) {
    return need->weights + need_work_bytes(need, limits) + need_cache_bytes(need, limits) + need->state +
           need->draft;
}

uint64_t budget_loading_bytes(const Need *need) {
    return MIN(need->work, STREAM_MAX_BYTES);
}

/* The host holds a step twice: as it arrives, and pinned for the copy to the GPU. */
Need budget_need_beside_gpu(const Need *need) {
    return (Need){.work = budget_loading_bytes(need) + 2 * need->step, .page_work = 2 * need->page_work};
}

/* From NCCL's source, for H100s on NVLink. A stage has a ring of 24 channels of 12 MiB, a tree and NVLS's
 * buffers. A pipeline has 32 channels of 10 MiB to each neighbour. A small GPU has far fewer channels. */
uint64_t budget_connection_bytes(int tp, int pp, uint64_t gpu_bytes) {
    const uint64_t library = 512 * MIB, stage = 768 * MIB, pipeline = 640 * MIB;
    uint64_t buffers = (tp > 1 ? stage : 0) + (pp > 1 ? pipeline : 0);
    return buffers ? MIN(library + buffers, gpu_bytes / 16) : 0;
}

static uint64_t free_once_connected(const Gpu *gpu, const Plan *plan) {
    uint64_t taken = gpu->is_unconnected ? budget_connection_bytes(plan->tp, plan->pp, gpu->total_bytes) : 0;
    return gpu->free_bytes - MIN(gpu->free_bytes, taken);
}

/* Even a --memory that asks for everything leaves some: a host's to the system, and a GPU's to what comes
 * with the first steps, which is graphs and cuBLAS's kernels, and to the rounding of each allocation. */
static uint64_t spared_bytes(const Budget *budget, const Account *account) {
    if (account->kind == ACCOUNT_SETTING)
        return 0;
    if (!budget->wishes.memory)
        return account->free / 10;
    return MIN(account->free / 20, account->kind == ACCOUNT_GPU ? 2 * GIB : GIB);
}

/* Says who draws on the account that `first` is the first to use, and how much it allows. Only a GPU's
 * needs the plan. */
static Account open_account(const Budget *budget, const Plan *plan, AccountKind kind, int first) {
    const RankResources *rank = &budget->ranks[first];
    Account account = {.kind = kind, .ranks = {first, 1}, .free = BUDGET_UNLIMITED};
    if (kind == ACCOUNT_SETTING && budget->wishes.memory) {
        account.free = budget->wishes.memory;
    } else if (kind == ACCOUNT_GPU && rank->gpu.present) {
        account.free = free_once_connected(&rank->gpu, plan);
    } else if (kind == ACCOUNT_HOST) {
        account.free = rank->free_bytes;
        while (first + account.ranks.count < budget->rank_count &&
               rank[account.ranks.count].host == rank->host)
            account.ranks.count++;
    }
    account.allowed = account.free - spared_bytes(budget, &account);
    return account;
}

static void charge_account(const Budget *budget, const Fit *fit, Account *account) {
    for (int rank = account->ranks.begin; rank < account->ranks.begin + account->ranks.count; rank++) {
        Need need = budget_need(budget, fit, rank);
        if (account->kind == ACCOUNT_HOST && budget->ranks[rank].gpu.present)
            need = budget_need_beside_gpu(&need);
        account->need.weights += need.weights;
        account->need.work += need.work;
        account->need.page_work += need.page_work;
        account->need.page += need.page;
        account->need.window_page += need.window_page;
        account->need.slot += need.slot;
        account->need.state += need.state;
        account->need.draft += need.draft;
        account->need.draft_page += need.draft_page;
    }
}

static bool holds_weights(const Account *account) {
    return bytes_beside_cache(&account->need) <= account->allowed;
}

/* What is left for the KV cache, if the account holds the weights. */
static uint64_t cache_room(const Account *account) {
    return account->allowed - bytes_beside_cache(&account->need);
}

/* All that one more page takes, apart from the layers with a window. */
static uint64_t page_cost(const Need *need) {
    return need->page + need->page_work;
}

static int pages_in(uint64_t bytes, uint64_t page_bytes) {
    return page_bytes ? (int)MIN(bytes / page_bytes, MOST_PAGES) : MOST_PAGES;
}

/* The pages of KV cache that there is room for, if layers with a window stop at `window_pages`. */
static int pages_beside(const Account *account, int window_pages) {
    const Need *need = &account->need;
    if (!holds_weights(account))
        return -1;
    int in_every_layer = pages_in(cache_room(account), page_cost(need) + need->window_page);
    if (in_every_layer < window_pages)
        return in_every_layer;
    return pages_in(cache_room(account) - need->window_page * (uint64_t)window_pages, page_cost(need));
}

int account_pages(const Account *account, const Limits *limits) {
    return pages_beside(account, limits->window ? window_pages_for_one(limits) : MOST_PAGES);
}

/* The pages of KV cache where the user has not chosen. Layers with a window get what all the requests need.
 * If that would crowd out the context, they get half the room, or more if requests of the longest context
 * would leave the other half unused. */
static int usual_pages(const Account *account, const Limits *limits) {
    const Need *need = &account->need;
    if (!limits->window || !need->window_page || !holds_weights(account))
        return account_pages(account, limits);
    uint64_t span = (uint64_t)window_span(limits->window), room = cache_room(account);
    uint64_t context_pages = (uint64_t)CEIL_DIV(limits->max_context, PAGE_TOKENS);
    uint64_t longest_request = page_cost(need) * context_pages + need->window_page * span;
    uint64_t share = MAX(room / 2 / need->window_page, room / longest_request * span);
    int window_pages = (int)MIN(share, (uint64_t)window_pages_for_all(limits));
    window_pages = MAX(window_pages, window_pages_for_one(limits));
    /* Where every layer has a window, memory hardly bounds these pages, but the requests that fit do. */
    uint64_t requests = (uint64_t)window_pages / span + 1;
    return (int)MIN((uint64_t)pages_beside(account, window_pages), requests * context_pages);
}

/* The windowed pages that fit in what the limits' `kv_pages` leave. */
static int window_pages_left(const Account *account, const Limits *limits) {
    const Need *need = &account->need;
    return pages_in(cache_room(account) - page_cost(need) * (uint64_t)limits->kv_pages, need->window_page);
}

/* The slots that fit beside the limits' KV cache. */
static int slots_left(const Account *account, const Limits *limits) {
    const Need *need = &account->need;
    return pages_in(need->state + account->allowed - need_total_bytes(need, limits), need->slot);
}

/* The same, but leaving half the room to a KV cache that is still to be sized. */
static int slots_in_half(const Account *account, const Limits *limits) {
    const Need *need = &account->need;
    return MIN(pages_in((need->state + cache_room(account)) / 2, need->slot), slots_left(account, limits));
}

/* A draft model's KV cache gets no more tokens than the replica's own then has room for. */
static int draft_pages_left(const Account *account, const Limits *limits) {
    const Need *need = &account->need;
    if (!need->draft_page)
        return MOST_PAGES;
    uint64_t held = need->draft_page * (uint64_t)limits->draft_pages;
    uint64_t page_in_both = need->draft_page + page_cost(need) + need->window_page;
    return MIN(pages_in(held + cache_room(account), page_in_both),
               pages_in(held + account->allowed - need_total_bytes(need, limits), need->draft_page));
}

static double account_fullness(const Account *account) {
    return (double)bytes_beside_cache(&account->need) / (double)MAX(account->allowed, 1);
}

/* Says how many pages of some kind, or slots, an account has room for. */
typedef int Measure(const Account *, const Limits *);

static bool is_tighter(const Account *a, const Account *b, const Limits *limits, Measure *measure) {
    int pages = measure(a, limits), others = measure(b, limits);
    return pages < others || (pages == others && account_fullness(a) > account_fullness(b));
}

static Account tightest_account(const Budget *budget, const Fit *fit, Measure *measure) {
    Account tightest = {.allowed = BUDGET_UNLIMITED};
    for (AccountKind kind = ACCOUNT_SETTING; kind <= ACCOUNT_HOST; kind++) {
        for (int rank = 0; rank < budget->rank_count;) {
            Account account = open_account(budget, &fit->plan, kind, rank);
            rank += account.ranks.count;
            if (account.free == BUDGET_UNLIMITED)
                continue;
            charge_account(budget, fit, &account);
            if (is_tighter(&account, &tightest, &fit->limits, measure))
                tightest = account;
        }
    }
    return tightest;
}

static int fewest_pages(const Budget *budget, const Fit *fit, Measure *measure) {
    Account tightest = tightest_account(budget, fit, measure);
    return measure(&tightest, &fit->limits);
}

/* What is left for layers beside the draft model, if rank 0 is among those that draw on this memory. */
static uint64_t less_draft(const Budget *budget, int first_rank, uint64_t memory) {
    return first_rank == 0 ? memory - MIN(draft_bytes(&budget->draft, 0), memory - memory / 16) : memory;
}

/* What each rank could have for itself if its host's ranks took equal shares. */
static void share_memory(const Budget *budget, uint64_t *out) {
    Account host = {0};
    for (int rank = 0; rank < budget->rank_count; rank++) {
        if (rank == host.ranks.begin + host.ranks.count)
            host = open_account(budget, NULL, ACCOUNT_HOST, rank);
        const Gpu *gpu = &budget->ranks[rank].gpu;
        out[rank] = gpu->present
                        ? less_draft(budget, rank, gpu->free_bytes)
                        : less_draft(budget, host.ranks.begin, host.free) / (uint64_t)host.ranks.count;
        if (budget->wishes.memory)
            out[rank] = MIN(out[rank], less_draft(budget, rank, budget->wishes.memory));
    }
}

static bool make_plan(const Budget *budget, Plan *out, Error *err) {
    int *hosts = calloc((size_t)budget->rank_count, sizeof *hosts);
    uint64_t *memory = calloc((size_t)budget->rank_count, sizeof *memory);
    bool ok = (hosts && memory) || error_no_memory(err);
    if (ok) {
        for (int rank = 0; rank < budget->rank_count; rank++)
            hosts[rank] = budget->ranks[rank].host;
        share_memory(budget, memory);
        PlanInput input = {.ranks = budget->rank_count,
                           .hosts = hosts,
                           .memory = memory,
                           .tp = budget->wishes.tp,
                           .pp = budget->wishes.pp,
                           .dtype = budget->dtype};
        ok = plan_make(budget->model, &input, out, err);
    }
    free(hosts);
    free(memory);
    return ok;
}

static bool check_wishes(const Model *model, const Wishes *wishes, Error *err) {
    /* ALiBi has no table of positions to run off. */
    int longest =
        model->position == POSITION_ALIBI ? MODEL_MAX_CONTEXT : MAX(model->context, model->longest_context);
    int context = wishes->max_context ? wishes->max_context : model->context;
    int needed = MAX(wishes->max_context, wishes->max_input_tokens);
    if (wishes->max_context > longest)
        return error_input(err, "--max-context %d is more than the model's %d positions. Lower it",
                           wishes->max_context, longest);
    if (wishes->max_input_tokens > context && wishes->max_input_tokens <= longest)
        return error_input(
            err, "--max-input-tokens %d is more than the context of %d. Lower it, or raise --max-context",
            wishes->max_input_tokens, context);
    if (wishes->max_input_tokens > context)
        return error_input(err, "--max-input-tokens %d is more than the context of %d. Lower it",
                           wishes->max_input_tokens, context);
    if (wishes->kv_tokens > MOST_PAGES * PAGE_TOKENS)
        return error_input(err, "--kv-tokens %d is over the limit of %d", wishes->kv_tokens,
                           MOST_PAGES * PAGE_TOKENS);
    if (wishes->kv_tokens && ROUND_UP(wishes->kv_tokens, PAGE_TOKENS) < needed)
        return error_input(err, "--kv-tokens %d cannot hold one request of --max-%s %d. Raise it",
                           wishes->kv_tokens, wishes->max_context ? "context" : "input-tokens", needed);
    return true;
}

static Limits wished_limits(const Model *model, const Wishes *wishes, UsualLimits usual) {
    Limits limits = {.vocabulary = model->vocabulary,
                     .max_context = wishes->max_context ? wishes->max_context : model->context,
                     .max_batch_tokens =
                         wishes->max_batch_tokens ? wishes->max_batch_tokens : usual.batch_tokens,
                     .max_requests = wishes->max_requests ? wishes->max_requests : usual.requests};
    int least_tokens = wishes->kv_tokens ? wishes->kv_tokens : wishes->max_context;
    if (!least_tokens)
        least_tokens = MAX(wishes->max_input_tokens, MIN(limits.max_context, LEAST_CONTEXT));
    limits.kv_pages = CEIL_DIV(least_tokens, PAGE_TOKENS);
    if (footprint_is_recurrent(model)) {
        limits.max_requests = wishes->max_requests ? wishes->max_requests : 1;
        limits.state_slots = limits.max_requests + LEAST_SNAPSHOTS;
    }
    int window = footprint_window(model);
    if (window && window < limits.max_context &&
        window_span(window) < CEIL_DIV(limits.max_context, PAGE_TOKENS))
        limits.window = window;
    return limits;
}

/* A pool as large as the other would save nothing, so layers with a window then use the other's page tables.
 */
static void set_window_pages(Limits *limits, int pages) {
    limits->window_pages = limits->window && pages < limits->kv_pages ? pages : 0;
}

/* Raises the slots to what the measure allows, and with them the requests that run at once. */
static void add_slots(const Budget *budget, Fit *fit, int usual_requests, Measure *measure) {
    Limits *limits = &fit->limits;
    if (!limits->state_slots)
        return;
    int slots = MAX(fewest_pages(budget, fit, measure), limits->state_slots);
    if (!budget->wishes.max_requests)
        limits->max_requests = MIN(MAX(slots / LEAST_SLOTS_A_REQUEST, 1), usual_requests);
    limits->state_slots =
        MIN(slots, limits->max_requests * (1 + USUAL_SNAPSHOTS_A_REQUEST) + SPARE_SNAPSHOTS);
}

static int most_draft_pages(const Budget *budget) {
    int wished = budget->wishes.kv_tokens ? CEIL_DIV(budget->wishes.kv_tokens, PAGE_TOKENS) : MOST_PAGES;
    return MIN(budget->draft.limits.kv_pages, wished);
}

static void add_draft_pages(const Budget *budget, Fit *fit) {
    int *pages = &fit->limits.draft_pages;
    if (*pages)
        *pages = MIN(MAX(fewest_pages(budget, fit, draft_pages_left), *pages), most_draft_pages(budget));
}

bool budget_lowered_requests(const Budget *budget, const Limits *limits) {
    return !budget->wishes.max_requests && limits->max_requests < USUAL_REQUESTS;
}

/* The fit's limits, for a plan that is made already. */
static Fit fit_limits(const Budget *budget, const Plan *plan, UsualLimits usual) {
    const Wishes *wishes = &budget->wishes;
    Fit fit = {.plan = *plan, .limits = wished_limits(budget->model, wishes, usual)};
    Limits *limits = &fit.limits;
    limits->draft_pages = MIN(most_draft_pages(budget), LEAST_CONTEXT / PAGE_TOKENS);
    for (;; limits->max_batch_tokens /= 2) {
        set_window_pages(limits, window_pages_for_one(limits));
        fit.tightest = tightest_account(budget, &fit, account_pages);
        fit.fits = account_pages(&fit.tightest, limits) >= limits->kv_pages;
        if (fit.fits || wishes->max_batch_tokens || limits->max_batch_tokens == LEAST_BATCH_TOKENS)
            break;
    }
    if (!fit.fits)
        return fit;
    add_draft_pages(budget, &fit);
    add_slots(budget, &fit, usual.requests, slots_in_half);
    int64_t useful_pages = (int64_t)limits->max_requests * CEIL_DIV(limits->max_context, PAGE_TOKENS);
    if (!wishes->kv_tokens) {
        int pages = fewest_pages(budget, &fit, usual_pages);
        limits->kv_pages = (int)MIN(useful_pages, MAX(pages, limits->kv_pages));
    }
    /* Memory that is left over lets the prefix cache keep more windows. */
    set_window_pages(limits, fewest_pages(budget, &fit, window_pages_left));
    add_slots(budget, &fit, usual.requests, slots_left);
    limits->max_context = MIN(limits->max_context, limits->kv_pages * PAGE_TOKENS);
    limits->max_input_tokens = wishes->max_input_tokens ? wishes->max_input_tokens : limits->max_context;
    return fit;
}

/* They go by the smallest GPU's size, which tells its speed too, and not by what happens to be free on it. */
static UsualLimits usual_on_gpus(const Budget *budget) {
    uint64_t size = budget->wishes.memory ? budget->wishes.memory : BUDGET_UNLIMITED;
    for (int rank = 0; rank < budget->rank_count; rank++)
        if (budget->ranks[rank].gpu.total_bytes)
            size = MIN(size, budget->ranks[rank].gpu.total_bytes);
    int tokens = MOST_GPU_BATCH_TOKENS;
    while (tokens > USUAL_BATCH_TOKENS && (uint64_t)tokens * GPU_MIB_A_BATCH_TOKEN * MIB > size)
        tokens /= 2;
    return (UsualLimits){tokens, MIN(tokens / BATCH_TOKENS_A_REQUEST, MAX_GRAPH_ROWS)};
}

static bool keeps_context(const Fit *larger, const Fit *fit) {
    return larger->fits && larger->limits.max_context >= fit->limits.max_context;
}

/* More requests must have a few hundred tokens each, or they would only preempt each other. */
static bool holds_more_requests(const Fit *larger, const Fit *fit) {
    const Limits *limits = &larger->limits;
    int pages_each = CEIL_DIV(MIN(limits->max_context, LEAST_CONTEXT), PAGE_TOKENS);
    return keeps_context(larger, fit) && limits->max_batch_tokens == fit->limits.max_batch_tokens &&
           limits->kv_pages / pages_each >= limits->max_requests;
}

static bool is_nearly(int count, int before) {
    return count >= before - before / FAIR_LOSS;
}

static bool costs_little(const Fit *larger, const Fit *fit) {
    const Limits *after = &larger->limits, *before = &fit->limits;
    return keeps_context(larger, fit) && is_nearly(after->kv_pages, before->kv_pages) &&
           is_nearly(footprint_pages(after, STATE_WINDOWED), footprint_pages(before, STATE_WINDOWED)) &&
           is_nearly(after->state_slots, before->state_slots);
}

/* Gives a fit that has a CPU's usual limits as much of a GPU's as there is room for. */
static void raise_for_gpus(const Budget *budget, Fit *fit) {
    UsualLimits most = usual_on_gpus(budget), usual = {USUAL_BATCH_TOKENS, most.requests};
    for (; usual.requests > USUAL_REQUESTS; usual.requests /= 2) {
        Fit larger = fit_limits(budget, &fit->plan, usual);
        if (holds_more_requests(&larger, fit)) {
            *fit = larger;
            break;
        }
    }
    for (usual.batch_tokens = most.batch_tokens; usual.batch_tokens > USUAL_BATCH_TOKENS;
         usual.batch_tokens /= 2) {
        Fit larger = fit_limits(budget, &fit->plan, usual);
        if (costs_little(&larger, fit)) {
            *fit = larger;
            break;
        }
    }
}

bool budget_fit(const Budget *budget, Fit *out, Error *err) {
    *out = (Fit){0};
    if (!make_plan(budget, &out->plan, err) || !check_wishes(budget->model, &budget->wishes, err))
        return false;
    *out = fit_limits(budget, &out->plan, (UsualLimits){USUAL_BATCH_TOKENS, USUAL_REQUESTS});
    if (out->fits && budget->ranks->gpu.present)
        raise_for_gpus(budget, out);
    return true;
}
