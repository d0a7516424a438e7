/* A dense MLP, with or without a gate. A rank computes whole units of MLP_UNIT columns. */
#include "engine/blocks/block.h"

static bool is_gated(const Model *model) {
    return model->parts & PART_BIT(PART_GATE);
}

static BlockNeeds needs(const Model *model, const Layer *layer, LayerShare share) {
    int columns = share.mlp.count;
    return (BlockNeeds){.widths = {is_gated(model) ? 2 * columns : columns, columns},
                        .units = CEIL_DIV(layer->mlp, MLP_UNIT)};
}

static void run(Pass *pass, const LayerBlock *block) {
    const Weight *norm = &block->weights->of[PART_MLP_NORM];
    Buffer *expanded = block->buffers[0];  /* [rows][the rank's columns of the gate, if any, then of up] */
    Buffer *activated = block->buffers[1]; /* [rows][the rank's columns] */

    if (norm->values) /* or else it reads what the mixer read */
        pass_normalize(pass, norm, pass->normed);
    pass_multiply(pass, block->weights, PART_UP, (MatmulOp){.input = pass->normed, .output = expanded});
    PASS_RUN(pass, activate, ActivateOp, .rows = pass->rows, .function = pass->model->activation,
             .gated = is_gated(pass->model), .input = expanded, .output = activated);
    block_contribute(pass, block);
}

const BlockType MLP_BLOCK = {.last_matrix = PART_DOWN, .needs = needs, .run = run};
