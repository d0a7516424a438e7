#include "engine/layer_pass.h"

#include "engine/streams.h"

/* Blocks that read the same residual share one partial, so that the ranks sum them all at once. */
void layer_pass_link(LayerPass *layer, const Model *model) {
    Range blocks = layer->feed_forward;
    for (int i = blocks.begin; range_has(blocks, i); i++)
        layer->blocks[i].accumulates =
            i == blocks.begin ? model->parallel_residual : !block_output_norm(&layer->blocks[i]);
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
    if (pass->streams) {
        sum_apart(pass, layer, blocks, pass->branch);
        streams_spread(pass);
        return;
    }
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

static void run_mixer(Pass *pass, const LayerPass *layer) {
    streams_merge(pass, layer->weights, PART_MIXER_STREAMS);
    pass_normalize(pass, pass->residual, &layer->weights->of[PART_ATTENTION_NORM], pass->normed);
    run_blocks(pass, layer, layer->mixer);
    if (!pass->model->parallel_residual)
        add_outputs(pass, layer, layer->mixer, PART_MIXED_NORM);
}

static void run_feed_forward(Pass *pass, const LayerPass *layer) {
    const Weight *norm = &layer->weights->of[PART_MLP_NORM];
    Range blocks = layer->feed_forward, all = {0, layer->mixer.count + blocks.count};

    streams_merge(pass, layer->weights, PART_MLP_STREAMS);
    if (norm->values) /* or else these blocks read what the mixer read */
        pass_normalize(pass, pass->residual, norm, pass->normed);
    if (block_output_norm(&layer->blocks[blocks.begin])) {
        run_and_normalize_each(pass, layer, blocks);
    } else {
        run_blocks(pass, layer, blocks);
        add_outputs(pass, layer, pass->model->parallel_residual ? all : blocks, PART_FED_NORM);
    }
}

void layer_pass_run(Pass *pass, const LayerPass *layer) {
    const Weight *weights = layer->weights->of;
    if (layer->mixer.count)
        run_mixer(pass, layer);
    if (layer->feed_forward.count)
        run_feed_forward(pass, layer);
    if (weights[PART_LAYER_SCALE].values)
        PASS_RUN(pass, scale, ScaleOp, .rows = pass->rows, .values = pass->residual,
                 .by = weights[PART_LAYER_SCALE].values);
}
