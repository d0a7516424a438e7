#include "engine/layer_pass.h"

/* Blocks that read the same residual share one partial, so that the ranks sum them all at once. */
void layer_pass_link(LayerPass *layer, const Model *model) {
    layer->blocks[1].accumulates = model->parallel_residual;
    for (int i = 2; i < layer->count; i++)
        layer->blocks[i].accumulates = !block_output_norm(&layer->blocks[i]);
}

/* An op that adds the partial and the biases of the blocks whose outputs it holds, of which there are at most
 * two. */
static AddOp addition_of(const LayerPass *layer, Range blocks, Buffer *to) {
    AddOp op = {.residual = to};
    for (int i = 0; i < blocks.count; i++)
        op.biases[i] = block_last_bias(&layer->blocks[blocks.begin + i]);
    return op;
}

/* to = the sum of those blocks' outputs. */
static void sum_apart(Pass *pass, const LayerPass *layer, Range blocks, Buffer *to) {
    AddOp op = addition_of(layer, blocks, to);
    op.overwrite = true;
    pass_add_partials(pass, op);
}

/* residual += norm(branch) */
static void add_normalized_branch(Pass *pass, const Weight *norm) {
    pass_normalize(pass, pass->branch, norm, pass->branch);
    PASS_RUN(pass, add, AddOp, .rows = pass->rows, .residual = pass->residual, .partial = pass->branch,
             .multiplier = pass->model->branch_multiplier);
}

/* Adds the outputs of some blocks that have run to the residual, through a norm if the layer has that part.
 */
static void add_outputs(Pass *pass, const LayerPass *layer, Range blocks, Part norm) {
    if (layer->weights->of[norm].values) {
        sum_apart(pass, layer, blocks, pass->branch);
        add_normalized_branch(pass, &layer->weights->of[norm]);
        return;
    }
    AddOp op = addition_of(layer, blocks, pass->residual);
    op.multiplier = pass->model->branch_multiplier;
    pass_add_partials(pass, op);
}

static void run_blocks(Pass *pass, const LayerPass *layer, Range blocks) {
    for (int i = blocks.begin; range_has(blocks, i); i++)
        layer->blocks[i].type->run(pass, &layer->blocks[i]);
}

/* Gemma 4's way with its MLP and its experts: residual += norm(norm(MLP) + norm(experts)). */
static void run_and_normalize_each(Pass *pass, const LayerPass *layer, Range blocks) {
    for (int i = blocks.begin; range_has(blocks, i); i++) {
        Buffer *own = i == blocks.begin ? pass->branch : pass->side_branch;
        run_blocks(pass, layer, (Range){i, 1});
        sum_apart(pass, layer, (Range){i, 1}, own);
        pass_normalize(pass, own, block_output_norm(&layer->blocks[i]), own);
        if (own != pass->branch)
            PASS_RUN(pass, add, AddOp, .rows = pass->rows, .residual = pass->branch, .partial = own);
    }
    add_normalized_branch(pass, &layer->weights->of[PART_FED_NORM]);
}

void layer_pass_run(Pass *pass, const LayerPass *layer) {
    const Weight *weights = layer->weights->of;
    Range mixer = {0, 1}, feed_forward = {1, layer->count - 1}, all = {0, layer->count};
    bool parallel = pass->model->parallel_residual;

    pass_normalize(pass, pass->residual, &weights[PART_ATTENTION_NORM], pass->normed);
    run_blocks(pass, layer, mixer);
    if (!parallel)
        add_outputs(pass, layer, mixer, PART_MIXED_NORM);

    if (weights[PART_MLP_NORM].values) /* or else the next blocks read what the mixer read */
        pass_normalize(pass, pass->residual, &weights[PART_MLP_NORM], pass->normed);
    if (block_output_norm(&layer->blocks[feed_forward.begin])) {
        run_and_normalize_each(pass, layer, feed_forward);
    } else {
        run_blocks(pass, layer, feed_forward);
        add_outputs(pass, layer, parallel ? all : feed_forward, PART_FED_NORM);
    }

    if (weights[PART_LAYER_SCALE].values)
        PASS_RUN(pass, scale, ScaleOp, .rows = pass->rows, .values = pass->residual,
                 .by = weights[PART_LAYER_SCALE].values);
}
