/* A mixture of experts. Every rank of a stage has the residual, so each routes for itself, and they all
 * choose alike. A rank then runs its own units of the chosen experts. No row travels between ranks, and the
 * sum is that of any MLP. */
#include "engine/blocks/block.h"

static BlockNeeds needs(const Model *model, const Layer *layer, LayerShare share) {
    bool has_bias = model->biases & PART_BIT(PART_EXPERT_DOWN); /* which is a unit of its own */
    return (BlockNeeds){.buffers = {{BUFFER_FLOAT, model->hidden}, {BUFFER_FLOAT, layer->experts}},
                        .buffer_count = 2,
                        .experts = {model->routing.chosen, model->hidden, share.widest_expert},
                        .units = model->routing.chosen * (CEIL_DIV(layer->expert_mlp, MLP_UNIT) + has_bias)};
}

static void run(Pass *pass, const LayerBlock *block) {
    const Model *model = pass->model;
    const Weight *weights = block->weights->of;
    Buffer *routed = block->buffers[0]; /* [rows][hidden]: the router's input, in fp32 on any backend */
    Buffer *logits = block->buffers[1]; /* [rows][experts] */
    Part router_norm = weights[PART_ROUTER_NORM].values ? PART_ROUTER_NORM : PART_MLP_NORM;

    pass_normalize(pass, pass->residual, &weights[router_norm], routed);
    pass_multiply(pass, block->weights, PART_ROUTER, (MatmulOp){.input = routed, .output = logits});
    if (weights[PART_EXPERTS_NORM].values)
        pass_normalize(pass, pass->residual, &weights[PART_EXPERTS_NORM], pass->normed);
    PASS_RUN(pass, experts, ExpertsOp, .rows = pass->rows, .routing = model->routing, .logits = logits,
             .correction = weights[PART_ROUTER_CORRECTION].values,
             .scales = weights[PART_ROUTER_SCALES].values, .input = pass->normed,
             .gate = weights[PART_EXPERT_GATE].group, .up = weights[PART_EXPERT_UP].group,
             .down = weights[PART_EXPERT_DOWN].group, .gate_bias = weights[PART_EXPERT_GATE].bias,
             .up_bias = weights[PART_EXPERT_UP].bias, .down_bias = weights[PART_EXPERT_DOWN].bias,
             .function = model->activation, .limit = model->activation_limit, .output = pass->partial,
             .accumulate = block->accumulates, .total_units = block->total_units);
}

const BlockType EXPERTS_BLOCK = {
    .last_matrix = NO_PART, .output_norm = PART_EXPERTS_OUTPUT_NORM, .needs = needs, .run = run};
