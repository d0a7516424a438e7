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
    if (routing->scoring == SCORE_SIGMOID) {
        kernels->sigmoids(logits, experts, routing->logit_scale, scores);
        return 1;
    }
    kernels->softpluses(logits, experts, routing->logit_scale, scores);
    for (int expert = 0; expert < experts; expert++)
        scores[expert] = sqrtf(scores[expert]);
    return 1;
}

static void choose_by_merit(const ExpertsOp *op, const float *logits, const float *scores, float divisor,
                            int *out) {
    const Routing *routing = &op->routing;
    int experts = op->logits->columns;
    float merits[MAX_EXPERTS] = {0};
    /* Scores follow the logits' order, but may round to the same. So the logits choose wherever they can. */
    bool logits_choose = !op->correction && routing->groups == routing->kept_groups;
    for (int expert = 0; !logits_choose && expert < experts; expert++)
        merits[expert] =
            scores[expert] / divisor + (op->correction ? buffer_floats(op->correction, 0)[expert] : 0);
    if (routing->kept_groups < routing->groups)
        rule_out_groups(routing, experts, merits);
    find_largest(logits_choose ? logits : merits, experts, routing->chosen, out);
}

/* False if the table names an expert that does not exist. */
static bool choose_by_token(const ExpertsOp *op, int32_t token, int *out) {
    for (int i = 0; i < op->routing.chosen; i++) {
        float expert = buffer_floats(op->table, i)[token];
        if (!(expert >= 0 && expert < (float)op->logits->columns))
            return false;
        out[i] = (int)expert;
    }
    return true;
}

static int find_choice(const ExpertChoice *choices, int count, int expert) {
    int place = 0;
    while (place < count && choices[place].expert != expert)
        place++;
    return place;
}

/* A row may go through an expert only once. So a repeat's weight joins the first, and its place is filled by
 * an expert with no weight. */
static void merge_repeats(ExpertChoice *choices, int count) {
    for (int i = 1; i < count; i++) {
        int first = find_choice(choices, i, choices[i].expert), unused = 0;
        if (first == i)
            continue;
        while (find_choice(choices, count, unused) < count)
            unused++;
        choices[first].weight += choices[i].weight;
        choices[i] = (ExpertChoice){unused, 0};
    }
}

void route_row(const CpuKernels *kernels, const ExpertsOp *op, int row, const int32_t *tokens,
               ExpertChoice *out) {
    const Routing *routing = &op->routing;
    const float *logits = buffer_floats(op->logits, row);
    int experts = op->logits->columns, chosen[MAX_CHOSEN_EXPERTS] = {0};
    float largest = kernels->maximum(logits, experts), scores[MAX_EXPERTS];
    if (isnan(largest) || (op->table && !choose_by_token(op, tokens[row], chosen))) {
        for (int i = 0; i < routing->chosen; i++)
            out[i] = (ExpertChoice){i, NAN};
        return;
    }
    double divisor = make_scores(kernels, routing, logits, experts, largest, scores);
    if (!op->table)
        choose_by_merit(op, logits, scores, (float)divisor, chosen);

    if (routing->normalized) {
        divisor = 1e-20; /* as the models have it, for sigmoids that are all 0 */
        for (int i = 0; i < routing->chosen; i++)
            divisor += scores[chosen[i]];
    }
    for (int i = 0; i < routing->chosen; i++) {
        float scale = routing->weight_scale * (op->scales ? buffer_floats(op->scales, 0)[chosen[i]] : 1);
        out[i] = (ExpertChoice){chosen[i], (float)(scores[chosen[i]] / divisor) * scale};
    }
    if (op->table)
        merge_repeats(out, routing->chosen);
}
