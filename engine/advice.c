#include "engine/advice.h"

#include "common/file.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 1024 }; /* that are worth suggesting */

typedef struct {
    char text[512];
} Text;

PRINTF_LIKE(2) static void append(Text *text, const char *format, ...) {
    size_t used = strlen(text->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text->text + used, sizeof text->text - used, format, arguments);
    va_end(arguments);
}

/* ---- Trying other settings ---- */

/* The outcome, without its plan. Settings that are refused outright do not fit either. */
static Fit attempt(const Budget *budget) {
    Fit fit;
    Error ignored;
    budget_fit(budget, &fit, &ignored);
    plan_free(&fit.plan);
    return fit;
}

/* Adds a cure to the list if it fits, and says so if the context would be short of what was asked. */
static bool offer(Text *cures, const Budget *budget, const Text *words) {
    Fit fit = attempt(budget);
    if (!fit.fits)
        return false;
    append(cures, "%s%s", cures->text[0] ? "; " : "", words->text);
    if (!budget->wishes.max_context && fit.limits.max_context < budget->model->context)
        append(cures, " (with a context of %d)", fit.limits.max_context);
    return true;
}

/* Only recurrent state makes a request cost memory of its own. */
static bool has_requests_to_spare(const Fit *fit) {
    return fit->tightest.need.slot && fit->limits.max_requests > 1;
}

/* What the budget would choose itself, which leaves room for the KV cache and for snapshots. */
static int fewer_requests(Budget budget) {
    budget.wishes.max_requests = 0;
    return attempt(&budget).limits.max_requests;
}

static void offer_fewer_requests(Text *cures, Budget budget) {
    Text words = {""};
    append(&words, "--max-requests %d", budget.wishes.max_requests = fewer_requests(budget));
    offer(cures, &budget, &words);
}

/* Lowers the limits that the user set to what the tightest account has room for. */
static bool offer_lower_limits(Text *cures, Budget budget, Text words) {
    Wishes *wishes = &budget.wishes;
    const char *space = words.text[0] ? " " : "";
    Fit fit = attempt(&budget);
    if (has_requests_to_spare(&fit) && account_pages(&fit.tightest, &fit.limits) < 1) {
        append(&words, "%s--max-requests %d", space, wishes->max_requests = fewer_requests(budget));
        fit = attempt(&budget);
        space = " ";
    }
    if (wishes->max_batch_tokens && account_pages(&fit.tightest, &fit.limits) < 1) {
        wishes->max_batch_tokens = 0;
        fit = attempt(&budget);
        wishes->max_batch_tokens = fit.limits.max_batch_tokens;
        append(&words, "%s--max-batch-tokens %d", space, wishes->max_batch_tokens);
        space = " ";
    }
    int tokens = account_pages(&fit.tightest, &fit.limits) * PAGE_TOKENS;
    if (tokens <= 0)
        return false;
    if (wishes->kv_tokens > tokens) {
        append(&words, "%s--kv-tokens %d", space, wishes->kv_tokens = tokens);
        space = " ";
    }
    if (wishes->max_context > tokens || (!fit.fits && !wishes->kv_tokens))
        append(&words, "%s--max-context %d", space, wishes->max_context = tokens);
    if (wishes->max_input_tokens > tokens)
        append(&words, " --max-input-tokens %d", wishes->max_input_tokens = tokens);
    return offer(cures, &budget, &words);
}

static void offer_smaller_dtype(Text *cures, Budget budget) {
    static const Dtype LARGEST_FIRST[] = {DTYPE_FP16, DTYPE_INT8, DTYPE_INT4};
    int bits = dtype_bits(budget.dtype);
    Text words = {""};
    for (size_t i = 0; i < COUNT_OF(LARGEST_FIRST); i++) {
        if (dtype_bits(LARGEST_FIRST[i]) >= bits)
            continue;
        budget.dtype = LARGEST_FIRST[i];
        words = (Text){""};
        append(&words, "--dtype %s", dtype_name(budget.dtype));
        if (offer(cures, &budget, &words))
            return;
    }
    if (words.text[0])
        offer_lower_limits(cures, budget, words);
}

/* Rounded up to what is easy to type. */
static void offer_more_memory(Text *cures, Budget budget, const Fit *fit) {
    uint64_t most = 0;
    for (int rank = 0; rank < budget.rank_count; rank++) {
        Need need = budget_need(&budget, fit, rank);
        most = MAX(most, need_total_bytes(&need, &fit->limits));
    }
    uint64_t unit = most > 8 * GIB ? GIB : MIB;
    budget.wishes.memory = ROUND_UP(most, unit);
    Text words = {""};
    append(&words, "--memory %" PRIu64 "%c", budget.wishes.memory / unit, unit == GIB ? 'G' : 'M');
    offer(cures, &budget, &words);
}

static void offer_no_draft(Text *cures, Budget budget) {
    budget.draft = (DraftRoom){0};
    offer(cures, &budget, &(Text){"no --draft-model"});
}

static void empty_gpu(Gpu *gpu) {
    gpu->free_bytes = gpu_free_once_open(gpu->total_bytes);
    gpu->is_unconnected = true;
}

static void offer_empty_gpus(Text *cures, Budget budget, RankResources *ranks) {
    for (int rank = 0; rank < budget.rank_count; rank++) {
        ranks[rank] = budget.ranks[rank];
        if (ranks[rank].gpu.holders[0])
            empty_gpu(&ranks[rank].gpu);
    }
    budget.ranks = ranks;
    offer(cures, &budget, &(Text){"stopping the other processes"});
}

/* `count` copies of the tightest account's ranks: as many hosts, or else ranks that share the hosts. */
static Budget multiply(const Budget *budget, const Account *tightest, int count, RankResources *ranks) {
    Budget larger = *budget;
    larger.ranks = ranks;
    larger.rank_count = count * tightest->ranks.count;
    larger.wishes.tp = larger.wishes.pp = 0;
    for (int rank = 0; rank < larger.rank_count; rank++) {
        if (tightest->kind == ACCOUNT_HOST) {
            ranks[rank] = budget->ranks[tightest->ranks.begin];
            ranks[rank].host = rank / tightest->ranks.count;
        } else {
            ranks[rank] = budget->ranks[(int64_t)rank * budget->rank_count / count];
            ranks[rank].gpu = budget->ranks[tightest->ranks.begin].gpu;
            empty_gpu(&ranks[rank].gpu);
        }
    }
    return larger;
}

static void offer_more_ranks(Text *cures, const Budget *budget, const Account *tightest,
                             RankResources *ranks) {
    Budget larger = {0};
    int count = budget->rank_count / tightest->ranks.count;
    do {
        count += 1 + count / 32; /* every count at first, and then in steps of 3% */
        if (count * tightest->ranks.count > MOST_RANKS)
            return;
        larger = multiply(budget, tightest, count, ranks);
    } while (!attempt(&larger).fits);

    Text words = {""};
    append(&words, "-n %d", larger.rank_count);
    if (tightest->kind == ACCOUNT_HOST)
        append(&words, " on %d such hosts", count);
    else if (ranks->gpu.present)
        append(&words, " on empty GPUs of %s", size_text(ranks->gpu.total_bytes).text);
    if (budget->wishes.tp || budget->wishes.pp)
        append(&words, " with no --tp or --pp");
    offer(cures, &larger, &words);
}

static Text find_cures(const Budget *budget, const Fit *fit) {
    Text cures = {""};
    offer_lower_limits(&cures, *budget, (Text){""});
    /* Where not even a page fits, the cure above has lowered the requests already. */
    if (has_requests_to_spare(fit) && account_pages(&fit->tightest, &fit->limits) >= 1)
        offer_fewer_requests(&cures, *budget);
    if (fit->tightest.need.draft)
        offer_no_draft(&cures, *budget);
    offer_smaller_dtype(&cures, *budget);
    if (fit->tightest.kind == ACCOUNT_SETTING)
        offer_more_memory(&cures, *budget, fit);
    RankResources *ranks = calloc((size_t)MAX(budget->rank_count, MOST_RANKS), sizeof *ranks);
    if (ranks && fit->tightest.kind == ACCOUNT_GPU)
        offer_empty_gpus(&cures, *budget, ranks);
    if (ranks)
        offer_more_ranks(&cures, budget, &fit->tightest, ranks);
    free(ranks);
    return cures;
}

/* ---- The shortfall ---- */

static void say_need(Text *text, const Budget *budget, const Fit *fit) {
    Range ranks = fit->tightest.ranks;
    const Need *need = &fit->tightest.need;
    const char *host = budget->ranks[ranks.begin].host_name;
    if (ranks.count == 1)
        append(text, "rank %d on %s needs", ranks.begin, host);
    else
        append(text, "ranks %d to %d on %s need", ranks.begin, ranks.begin + ranks.count - 1, host);
    append(text, " %s", size_text(need_total_bytes(need, &fit->limits)).text);
    if (fit->tightest.kind == ACCOUNT_HOST && budget->ranks[ranks.begin].gpu.present) {
        append(text, " for loading");
        return;
    }
    append(text, " (%s of %s weights, %s of KV cache for %d tokens, ", size_text(need->weights).text,
           dtype_name(budget->dtype), size_text(need_cache_bytes(need, &fit->limits)).text,
           fit->limits.kv_pages * PAGE_TOKENS);
    if (need->state)
        append(text, "%s of recurrent state for %d request%s, ", size_text(need->state).text,
               fit->limits.max_requests, fit->limits.max_requests == 1 ? "" : "s");
    if (need->draft)
        append(text, "%s for the draft model, ", size_text(need->draft).text);
    append(text, "%s to work in)", size_text(need_work_bytes(need, &fit->limits)).text);
}

static void say_free(Text *text, const Budget *budget, const Account *account) {
    const Gpu *gpu = &budget->ranks[account->ranks.begin].gpu;
    if (account->kind == ACCOUNT_SETTING)
        append(text, "--memory is %s", size_text(account->free).text);
    else if (account->kind == ACCOUNT_HOST)
        append(text, "the host has %s free%s", size_text(account->free).text,
               budget->ranks[account->ranks.begin].shared ? " for this replica" : "");
    else
        append(text, "GPU %d has %s of its %s free", gpu->number, size_text(account->free).text,
               size_text(gpu->total_bytes).text);
    if (account->allowed < account->free)
        append(text, ", of which %s may be taken", size_text(account->allowed).text);
    if (account->kind == ACCOUNT_GPU && gpu->holders[0])
        append(text, ": %s", gpu->holders);
}

bool advice_refuse(const Budget *budget, const Fit *fit, Error *err) {
    Text need = {""}, free_memory = {""}, cures = find_cures(budget, fit);
    say_need(&need, budget, fit);
    say_free(&free_memory, budget, &fit->tightest);
    return error_input(err, "the model does not fit: %s, but %s. %s%s", need.text, free_memory.text,
                       cures.text[0] ? "Each of these would fit: "
                                     : "No one change would do; it needs far more memory",
                       cures.text);
}

const char *advice_on_overflow(Dtype dtype, Dtype gpu_activations) {
    if (gpu_activations == DTYPE_FP16 && dtype_is_quantized(dtype))
        return "A GPU computes this model in fp16, which ends at 65504. For a wider range, set \"dtype\" to "
               "\"bfloat16\" in its config.json, or use --dtype bf16";
    if (gpu_activations == DTYPE_FP16)
        return "With this dtype a GPU computes in fp16, which ends at 65504. --dtype bf16 has a wider range";
    /* bf16 has the range of fp32. */
    if (gpu_activations != DTYPE_BF16 && plan_kv_dtype(dtype) == DTYPE_FP16)
        return "The weights may be damaged, which `llm-cluster inspect` checks. Only keys and values that "
               "pass "
               "65504, the end of the KV cache's fp16, are cured by --dtype fp32";
    return "No setting gives them more room, so the weights are damaged or do not go with their config. "
           "Check "
           "them with `llm-cluster inspect`";
}
