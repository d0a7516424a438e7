#include "model/plan.h"

#include "model/balance.h"

#include <stdlib.h>

static int count_hosts(const PlanInput *input) {
    int hosts = 1;
    for (int rank = 1; rank < input->ranks; rank++)
        hosts += input->hosts[rank] != input->hosts[rank - 1];
    return hosts;
}

static bool count_stages(const Model *model, const PlanInput *input, int *stages, Error *err) {
    int ranks = input->ranks, tp = input->tp, pp = input->pp;
    if (tp > ranks || pp > ranks)
        return error_input(err,
                           "--%s %d needs at least that many ranks, but there are %d. Start more or lower it",
                           tp > ranks ? "tp" : "pp", tp > ranks ? tp : pp, ranks);
    if (tp && pp && tp != CEIL_DIV(ranks, pp))
        return error_input(err,
                           "--tp %d with --pp %d takes %lld ranks, but there are %d. Give only one of them",
                           tp, pp, (long long)tp * pp, ranks);
    int hosts = count_hosts(input);
    *stages = pp ? pp : tp ? CEIL_DIV(ranks, tp) : MIN(hosts, model->layer_count);
    if (*stages > model->layer_count)
        return error_input(err, "%d pipeline stages outnumber the model's %d layers. %s", *stages,
                           model->layer_count, pp ? "Lower --pp" : "Raise --tp");
    return true;
}

static void choose_peers(const PlanInput *input, Shard *stages, int count) {
    bool by_host = !input->tp && count == count_hosts(input);
    for (int stage = 0, begin = 0; stage < count; stage++) {
        int width = 1;
        if (by_host) {
            while (begin + width < input->ranks && input->hosts[begin + width] == input->hosts[begin])
                width++;
        } else if (input->tp && !input->pp) {
            width = MIN(input->tp, input->ranks - begin);
        } else {
            width = range_deal(input->ranks, count, stage).count;
        }
        stages[stage].peers = (Range){begin, width};
        begin += width;
    }
}

bool plan_make(const Model *model, const PlanInput *input, Plan *out, Error *err) {
    *out = (Plan){.ranks = input->ranks};
    if (!count_stages(model, input, &out->pp, err))
        return false;
    Shard *stages = calloc((size_t)out->pp, sizeof *stages);
    out->shards = calloc((size_t)input->ranks, sizeof *out->shards);
    if (!stages || !out->shards) {
        free(stages);
        plan_free(out);
        return error_no_memory(err);
    }
    stages[0].first = stages[out->pp - 1].last = true;
    choose_peers(input, stages, out->pp);
    balance_layers(model, input->dtype, input->memory, stages, out->pp);

    for (int number = 0; number < out->pp; number++) {
        Shard *stage = &stages[number];
        stage->stage = number;
        out->tp = MAX(out->tp, stage->peers.count);
        for (int place = 0; place < stage->peers.count; place++)
            out->shards[stage->peers.begin + place] = shard_in_stage(model, *stage, place);
    }
    free(stages);
    return true;
}

void plan_free(Plan *plan) {
    free(plan->shards);
    plan->shards = NULL;
}

Rect plan_own_rect(const Model *model, const Plan *plan, int rank, TensorId tensor) {
    const Shard *shard = &plan->shards[rank];
    bool is_tied_copy = tensor.part == PART_EMBEDDING && !shard->first;
    if (!shard_holds(model, shard, tensor) || is_tied_copy)
        return (Rect){0};
    Rect rect = shard_rect(model, shard, tensor);
    if (plan_unit(model, tensor) > 0 || PARTS[tensor.part].rows == AXIS_EXPERT_MLP)
        return rect; /* none of it is held twice */
    /* A stage deals rows in order, so only the nearest earlier rank that has any can reach into these. */
    Range earlier = {0};
    for (int other = rank - 1; other >= shard->peers.begin && earlier.count == 0; other--)
        earlier = shard_rect(model, &plan->shards[other], tensor).rows;
    int end = rect.rows.begin + rect.rows.count;
    int begin = earlier.count ? MAX(rect.rows.begin, earlier.begin + earlier.count) : rect.rows.begin;
    rect.rows = (Range){begin, MAX(end - begin, 0)};
    return rect;
}
