#include "worker/draft.h"

#include "common/clock.h"
#include "common/log.h"
#include "kernels/cpu/cpu.h"
#include "text/tokenizer/compare.h"

#include <inttypes.h>

bool rank_draft_open(RankDraft *draft, const Settings *settings, const ModelPaths *target,
                     const Budget *budget, Error *err) {
    const char *name = settings->draft_model;
    if (!name[0])
        return true;
    const ModelPaths *own = &draft->paths;
    bool ok = tokenizer_check_draft((TokenizerSource){target->base.text, target->adapter.text},
                                    (TokenizerSource){own->base.text, own->adapter.text}, err);
    if (ok) {
        draft->model = *checkpoint_model(draft->checkpoint);
        draft->room = budget_draft_room(budget, &draft->model);
        ok = checkpoint_check_dtype(draft->checkpoint, draft->room.dtype, err) &&
             (!budget->ranks->gpu.present || device_check_model(&draft->model, err));
    }
    return ok || error_context(err, "--draft-model %s", name);
}

bool rank_draft_load(RankDraft *draft, const Settings *settings, const RankGpu *gpu, Pool *pool,
                     Stream stream, int pages, Error *err) {
    if (!draft->checkpoint)
        return true;
    Dtype dtype = draft->room.dtype;
    draft->limits = draft_limits(&draft->room, pages);
    if (!settings->quiet)
        log_line("loading the draft model, %s in %s, with a KV cache of %d tokens",
                 draft->model.family->model_type, dtype_name(dtype), pages * PAGE_TOKENS);
    Backend *backend = gpu->backend
                           ? device_open_again(gpu, &draft->model, dtype, settings->step_timeout, err)
                           : cpu_backend_create(cpu_isa_name(settings->cpu_isa), pool, err);
    draft->shard = shard_of_everything(&draft->model);
    draft->placement = (Placement){&draft->model, &draft->shard, dtype, backend};
    stream.source = checkpoint_source(draft->checkpoint);
    if (backend && weights_load(&draft->placement, &stream, &draft->weights, err))
        draft->forward =
            forward_create(&draft->placement, &draft->weights, &draft->limits, collectives_alone(), err);
    return draft->forward || error_context(err, "--draft-model %s", settings->draft_model);
}

static bool compute(void *forward, const Batch *batch, TokenLogprob *results, Error *err) {
    return forward_step(forward, batch, results, err);
}

static double read_clock(void *unused) {
    (void)unused;
    return clock_seconds();
}

Drafter *rank_draft_drafter(RankDraft *draft, const Model *target, Error *err) {
    SmallModel small = {draft->forward, compute, read_clock, draft->limits, &draft->tally};
    return small_model_drafter_create(&small, target, err);
}

void rank_draft_log_tally(const RankDraft *draft) {
    if (draft->forward)
        log_line("the draft model was right in %" PRIu64 " of %" PRIu64 " guesses, and took %.2f s",
                 draft->tally.right_guesses, draft->tally.guesses, draft->tally.seconds);
}

void rank_draft_free(RankDraft *draft) {
    forward_free(draft->forward);
    weights_free(&draft->weights);
    if (draft->placement.backend)
        draft->placement.backend->destroy(draft->placement.backend);
    checkpoint_close(draft->checkpoint);
}
