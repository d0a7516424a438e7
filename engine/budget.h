/* Plans a replica and fits its limits to its memory, before anything is loaded. A pure function, so all ranks
 * agree, and so does `llm-cluster plan`. */
#pragma once

#include "common/host/gpus.h"
#include "common/settings/settings.h"
#include "engine/drafts/room.h"
#include "model/plan.h"

#define BUDGET_UNLIMITED ((uint64_t)1 << 62)

typedef struct {
    char host_name[64];
    int host; /* one host's ranks are adjacent */
    int pid, threads;
    uint64_t free_bytes; /* on its host, for this replica */
    bool shared;         /* with other replicas */
    Gpu gpu;             /* its own, if it computes on one */
} RankResources;

/* The user's settings; 0 where not given. */
typedef struct {
    int tp, pp;
    uint64_t memory; /* for each rank */
    int max_context, max_input_tokens, max_batch_tokens, max_requests, kv_tokens;
} Wishes;

Wishes budget_wishes(const Settings *settings);

typedef struct {
    const Model *model;
    Dtype dtype;
    const RankResources *ranks;
    int rank_count;
    Wishes wishes;
    DraftRoom draft;
} Budget;

/* What a draft model would take of the budget's rank 0. */
DraftRoom budget_draft_room(const Budget *budget, const Model *draft);

/* Bytes. Loading uses the room that is later worked in, so it adds nothing. */
typedef struct {
    uint64_t weights;
    uint64_t work, page_work;   /* to work in: whatever the KV cache's size, and for each of its pages */
    uint64_t step;              /* the part of `work` that holds steps, with their masks and biases */
    uint64_t page, window_page; /* one page of the KV cache, in the layers without a window and with one */
    uint64_t slot, state;       /* of recurrent state: one slot, and all that the limits have */
    uint64_t draft, draft_page; /* a draft model: all that it takes, and one page of its KV cache */
} Need;

uint64_t need_work_bytes(const Need *need, const Limits *limits);
uint64_t need_cache_bytes(const Need *need, const Limits *limits);
uint64_t need_total_bytes(const Need *need, const Limits *limits);

typedef enum { ACCOUNT_SETTING, ACCOUNT_GPU, ACCOUNT_HOST } AccountKind;

/* Ranks that draw on one amount of memory: a rank on its --memory or its GPU, or a host's on what is free. */
typedef struct {
    AccountKind kind;
    Range ranks;
    uint64_t free, allowed;
    Need need;
} Account;

/* The most pages of KV cache that there is room for, or -1 if there is none even for the weights and the
 * recurrent state. Layers with a window then have only what one request needs. */
int account_pages(const Account *account, const Limits *limits);

typedef struct {
    Plan plan; /* the caller frees it */
    bool fits;
    Limits limits; /* if it does not fit, with the least KV cache and state that would have done */
    Account tightest;
} Fit;

/* What was given is honoured, and what was not is lowered until it fits. GPUs get a larger batch and more
 * requests where that costs no context. Fails only for settings that no memory could meet: see `out->fits`.
 */
bool budget_fit(const Budget *budget, Fit *out, Error *err);

/* Whether recurrent state left room for fewer requests at once than is usual. */
bool budget_lowered_requests(const Budget *budget, const Limits *limits);

Need budget_need(const Budget *budget, const Fit *fit, int rank);

/* About what NCCL takes of each GPU in such a replica. It is charged only to a GPU that `is_unconnected`. */
uint64_t budget_connection_bytes(int tp, int pp, uint64_t gpu_bytes);

/* The host memory through which a rank's weights may pass. */
uint64_t budget_loading_bytes(const Need *need);

/* What a rank needs of its host's memory, if its own need is met by a GPU. */
Need budget_need_beside_gpu(const Need *need);
