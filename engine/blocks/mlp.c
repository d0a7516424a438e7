/* A dense MLP, with or without a gate. A rank computes whole units of MLP_UNIT columns. */
#include "engine/blocks/block.h"

enum {
    EXPANDED,  /* the rank's columns of the gate, if any, and then of up */
    ACTIVATED, /* the rank's columns */
    WEIGHT,    /* for a shared expert that has one: the logit of its weight */
    BUFFER_COUNT,
};

static bool is_gated(const Model *model) {
    return model->parts & PART_BIT(PART_GATE);
}

static BlockNeeds needs(const Model *model, const Layer *layer, LayerShare share) {
    int columns = share.mlp.count;
    bool has_weight = model->parts & PART_BIT(PART_MLP_WEIGHT);
    return (BlockNeeds){.buffers = {[EXPANDED] = {BUFFER_ACTIVATION, is_gated(model) ? 2 * columns : columns},
                                    [ACTIVATED] = {BUFFER_ACTIVATION, columns},
                                    [WEIGHT] = {BUFFER_ACTIVATION, has_weight ? 1 : 0}},
                        .buffer_count = BUFFER_COUNT,
                        .widest_input = columns,
                        .units = CEIL_DIV(layer->mlp, MLP_UNIT)};
}

static void run(Pass *pass, const LayerBlock *block) {
    Buffer *activated = block->buffers[ACTIVATED];

    pass_expand(pass, block->weights, PART_UP, block->buffers[EXPANDED],
                (ActivateOp){.function = pass->model->activation,
                             .gated = is_gated(pass->model),
                             .output = activated,
                             .limit = pass->model->activation_limit});
    if (block->weights->of[PART_MLP_WEIGHT].matrix)
        pass_gate(pass, block->weights, PART_MLP_WEIGHT, block->buffers[WEIGHT], activated);
    block_contribute(pass, block, activated);
}

const BlockType MLP_BLOCK = {
    .last_matrix = PART_DOWN, .output_norm = PART_MLP_OUTPUT_NORM, .needs = needs, .run = run};
