#include "kernels/cpu/route.h"

#include <math.h>

/* The places of the `wanted` largest of some values, none of which is NaN, largest first. Ties go to the
 * earlier. */
static void find_largest(const float *values, int count, int wanted, int *out) {
    for (int next = 0, found = 0; next < count && wanted > 0; next++) {
        if (found == wanted && values[next] <= values[out[wanted - 1]])
            continue;
        int place = found < wanted ? found++ : wanted - 1;
        for (; place > 0 && values[out[place - 1]] < values[next]; place--)
            out[place] = out[place - 1];
        out[place] = next;
    }
}

static void rule_out_groups(const Routing *routing, int experts, float *merits) {
    int size = experts / routing->groups, kept[MAX_EXPERTS / 2] = {0};
    float of_groups[MAX_EXPERTS / 2] = {0};
    bool is_kept[MAX_EXPERTS / 2] = {0};
    for (int group = 0; group < routing->groups; group++) {
        const float *own = merits + group * size;
        int best[2] = {0};
        find_largest(own, size, 2, best);
        of_groups[group] = own[best[0]] + own[best[1]];
    }
    find_largest(of_groups, routing->groups, routing->kept_groups, kept);
    for (int i = 0; i < routing->kept_groups; i++)
        is_kept[kept[i]] = true;
    for (int group = 0; group < routing->groups; group++)
        for (int i = 0; !is_kept[group] && i < size; i++)
            merits[group * size + i] = -INFINITY;
}

/* Returns what the scores have yet to be divided by. */
static double make_scores(const CpuKernels *kernels, const Routing *routing, const float *logits, int experts,
                          float largest, float *scores) {
    if (routing->scoring == SCORE_SOFTMAX)
        return kernels->exponentials(logits, experts, largest, routing->logit_scale, scores);
    kernels->sigmoids(logits, experts, routing->logit_scale, scores);
    return 1;
}

void route_row(const CpuKernels *kernels, const ExpertsOp *op, int row, ExpertChoice *out) {
    const Routing *routing = &op->routing;
    const float *logits = buffer_floats(op->logits, row);
    int experts = op->logits->columns, chosen[MAX_CHOSEN_EXPERTS] = {0};
    float largest = kernels->maximum(logits, experts), scores[MAX_EXPERTS], merits[MAX_EXPERTS] = {0};
    if (isnan(largest)) {
        for (int i = 0; i < routing->chosen; i++)
            out[i] = (ExpertChoice){i, NAN};
        return;
    }
    double divisor = make_scores(kernels, routing, logits, experts, largest, scores);

    /* Scores follow the logits' order, but may round to the same. So the logits choose wherever they can. */
    bool logits_choose = !op->correction && routing->groups == routing->kept_groups;
    for (int expert = 0; !logits_choose && expert < experts; expert++)
        merits[expert] =
            scores[expert] / (float)divisor + (op->correction ? buffer_floats(op->correction, 0)[expert] : 0);
    if (routing->kept_groups < routing->groups)
        rule_out_groups(routing, experts, merits);
    find_largest(logits_choose ? logits : merits, experts, routing->chosen, chosen);

    if (routing->normalized) {
        divisor = 1e-20; /* as the models have it, for sigmoids that are all 0 */
        for (int i = 0; i < routing->chosen; i++)
            divisor += scores[chosen[i]];
    }
    for (int i = 0; i < routing->chosen; i++) {
        float scale = routing->weight_scale * (op->scales ? buffer_floats(op->scales, 0)[chosen[i]] : 1);
        out[i] = (ExpertChoice){chosen[i], (float)(scores[chosen[i]] / divisor) * scale};
    }
}
