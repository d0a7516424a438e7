#include "engine/budget.h"

#include "common/file.h"
#include "engine/forward.h"

#include <stdio.h>

enum {
    USUAL_BATCH_TOKENS = 512,
    LEAST_BATCH_TOKENS = 16,
    USUAL_REQUESTS = 64,
    LEAST_CONTEXT = 256, /* that is worth starting with, unless the user asks for less */
    MOST_PAGES = MODEL_MAX_CONTEXT / PAGE_TOKENS,
};
static const double SHARE_OF_FREE = 0.9;

/* Some ranks that draw on one amount of memory: a rank on its --memory, or a host's on what is free. */
typedef struct {
    Range ranks;
    bool is_host;
    uint64_t allowed, weights, work, page;
} Account;

static Account open_account(const Budget *budget, const Limits *limits, int first, bool is_host) {
    const RankResources *ranks = budget->ranks;
    Account account = {.ranks = {first, 0}, .is_host = is_host, .allowed = budget->wishes.memory};
    if (is_host)
        account.allowed =
            (uint64_t)((double)ranks[first].free_bytes * (budget->wishes.memory ? 1 : SHARE_OF_FREE));
    int end = is_host ? budget->plan->ranks : first + 1;
    for (int rank = first; rank < end && ranks[rank].host == ranks[first].host; rank++) {
        const Shard *shard = &budget->plan->shards[rank];
        account.weights += shard_weight_bytes(budget->model, shard, budget->dtype);
        account.work += forward_work_bytes(budget->model, shard, limits, ranks[rank].threads);
        account.page += shard_page_bytes(budget->model, shard, budget->dtype);
        account.ranks.count++;
    }
    return account;
}

/* -1 if not even the weights fit. */
static int account_pages(const Account *account) {
    if (account->weights + account->work > account->allowed)
        return -1;
    uint64_t spare = account->allowed - account->weights - account->work;
    return account->page ? (int)MIN(spare / account->page, MOST_PAGES) : MOST_PAGES;
}

static Account tightest_account(const Budget *budget, const Limits *limits) {
    Account tightest = {.allowed = UINT64_MAX};
    for (int is_host = !budget->wishes.memory; is_host <= 1; is_host++) {
        for (int rank = 0; rank < budget->plan->ranks;) {
            Account account = open_account(budget, limits, rank, is_host);
            if (account_pages(&account) < account_pages(&tightest))
                tightest = account;
            rank += account.ranks.count;
        }
    }
    return tightest;
}

static bool refuse(const Budget *budget, const Account *account, int pages, Error *err) {
    char who[64], cure[96];
    Range ranks = account->ranks;
    if (ranks.count == 1)
        snprintf(who, sizeof who, "rank %d needs", ranks.begin);
    else
        snprintf(who, sizeof who, "ranks %d to %d need", ranks.begin, ranks.begin + ranks.count - 1);
    if (account_pages(account) > 0)
        snprintf(cure, sizeof cure, "--%s %d would fit",
                 budget->wishes.kv_tokens ? "kv-tokens" : "max-context",
                 account_pages(account) * PAGE_TOKENS);
    else
        snprintf(cure, sizeof cure, "Use %s%s",
                 account->is_host ? "more hosts" : "more ranks or a larger --memory",
                 budget->dtype == DTYPE_INT8 ? "" : ", or --dtype int8");
    uint64_t cache = account->page * (uint64_t)pages;
    return error_input(
        err,
        "the model does not fit: on %s, %s %s (%s of %s weights, %s of KV cache for %d tokens, %s to "
        "work in), but %s %s. %s",
        budget->ranks[ranks.begin].host_name, who, size_text(account->weights + account->work + cache).text,
        size_text(account->weights).text, dtype_name(budget->dtype), size_text(cache).text,
        pages * PAGE_TOKENS, size_text(account->work).text,
        account->is_host ? "the host can spare" : "--memory is", size_text(account->allowed).text, cure);
}

static bool check_wishes(const Model *model, const Wishes *wishes, Error *err) {
    /* ALiBi has no table of positions to run off. */
    int longest = model->family->position == POSITION_ALIBI ? MODEL_MAX_CONTEXT : model->context;
    int context = wishes->max_context ? wishes->max_context : model->context;
    int needed = MAX(wishes->max_context, wishes->max_input_tokens);
    if (wishes->max_context > longest)
        return error_input(err, "--max-context %d is more than the model's %d positions. Lower it",
                           wishes->max_context, longest);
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

bool budget_fit(const Budget *budget, Limits *out, Error *err) {
    const Wishes *wishes = &budget->wishes;
    if (!check_wishes(budget->model, wishes, err))
        return false;
    *out =
        (Limits){.vocabulary = budget->model->vocabulary,
                 .max_context = wishes->max_context ? wishes->max_context : budget->model->context,
                 .max_batch_tokens = wishes->max_batch_tokens ? wishes->max_batch_tokens : USUAL_BATCH_TOKENS,
                 .max_requests = wishes->max_requests ? wishes->max_requests : USUAL_REQUESTS};

    int least_tokens = wishes->kv_tokens ? wishes->kv_tokens : wishes->max_context;
    if (!least_tokens)
        least_tokens = MAX(wishes->max_input_tokens, MIN(out->max_context, LEAST_CONTEXT));
    int least_pages = CEIL_DIV(least_tokens, PAGE_TOKENS);
    Account account = tightest_account(budget, out);
    while (account_pages(&account) < least_pages) {
        if (wishes->max_batch_tokens || out->max_batch_tokens == LEAST_BATCH_TOKENS)
            return refuse(budget, &account, least_pages, err);
        out->max_batch_tokens /= 2;
        account = tightest_account(budget, out);
    }

    int64_t useful_pages = (int64_t)out->max_requests * CEIL_DIV(out->max_context, PAGE_TOKENS);
    out->kv_pages = wishes->kv_tokens ? least_pages : (int)MIN(useful_pages, account_pages(&account));
    out->max_context = MIN(out->max_context, out->kv_pages * PAGE_TOKENS);
    out->max_input_tokens = wishes->max_input_tokens ? wishes->max_input_tokens : out->max_context;
    return true;
}
