/* A mixture of experts. Every rank of a stage has the residual, so each routes for itself, and they all
 * choose alike. A rank then runs its own units of the chosen experts. No row travels between ranks, and the
 * sum is that of any MLP.
 *
 * Latent experts work in a narrower space. Every rank makes their input, and their sum over the ranks goes
 * through one more matrix, which is cut by columns as an MLP's down is. */
#include "engine/blocks/block.h"

enum {
    ROUTED, /* [hidden]: the router's input, in fp32 on any backend */
    LOGITS, /* [experts] */
    /* Only for latent experts: */
    LATENT_INPUT,
    LATENT_PARTIAL,
    LATENT_SUM,
    LATENT_SHARE, /* the rank's columns of that sum */
    BUFFER_COUNT,
};

static int expert_units(const Model *model, const Layer *layer) {
    bool has_bias = model->biases & PART_BIT(PART_EXPERT_DOWN); /* which is a unit of its own */
    return model->routing.chosen * (CEIL_DIV(layer->expert_mlp, MLP_UNIT) + has_bias);
}

static BlockNeeds needs(const Model *model, const Layer *layer, LayerShare share) {
    int latent = layer->expert_latent;
    return (BlockNeeds){
        .buffers = {[ROUTED] = {BUFFER_FLOAT, model->hidden},
                    [LOGITS] = {BUFFER_FLOAT, layer->experts},
                    [LATENT_INPUT] = {BUFFER_ACTIVATION, latent},
                    [LATENT_PARTIAL] = {BUFFER_PARTIAL, latent},
                    [LATENT_SUM] = {BUFFER_FLOAT, latent},
                    [LATENT_SHARE] = {BUFFER_ACTIVATION, share.expert_latent.count}},
        .buffer_count = latent ? BUFFER_COUNT : LATENT_INPUT,
        .widest_input = latent,
        .experts = {model->routing.chosen, latent ? latent : model->hidden, share.widest_expert},
        .units = latent ? CEIL_DIV(latent, MLP_UNIT) : expert_units(model, layer)};
}

/* `op` needs only its input and the fields for its output. */
static void run_experts(Pass *pass, const LayerBlock *block, ExpertsOp op) {
    const Model *model = pass->model;
    const Weight *weights = block->weights->of;
    PASS_RUN(pass, experts, ExpertsOp, .rows = pass->rows, .routing = model->routing,
             .logits = block->buffers[LOGITS], .correction = weights[PART_ROUTER_CORRECTION].values,
             .scales = weights[PART_ROUTER_SCALES].values, .table = weights[PART_ROUTER_TABLE].values,
             .input = op.input, .gate = weights[PART_EXPERT_GATE].group, .up = weights[PART_EXPERT_UP].group,
             .down = weights[PART_EXPERT_DOWN].group, .gate_bias = weights[PART_EXPERT_GATE].bias,
             .up_bias = weights[PART_EXPERT_UP].bias, .down_bias = weights[PART_EXPERT_DOWN].bias,
             .function = model->activation, .limit = model->activation_limit, .output = op.output,
             .accumulate = op.accumulate, .total_units = op.total_units);
}

static void run_latent_experts(Pass *pass, const LayerBlock *block) {
    Buffer *const *buffers = block->buffers;
    Range own = block->share.expert_latent;

    pass_multiply(pass, block->weights, PART_EXPERTS_INPUT,
                  (MatmulOp){.input = pass->normed, .output = buffers[LATENT_INPUT]});
    run_experts(pass, block,
                (ExpertsOp){.input = buffers[LATENT_INPUT],
                            .output = buffers[LATENT_PARTIAL],
                            .total_units = expert_units(pass->model, block->layer)});
    pass_sum_over_ranks(pass, buffers[LATENT_PARTIAL]);
    PASS_RUN(pass, add, AddOp, .rows = pass->rows, .residual = buffers[LATENT_SUM], .overwrite = true,
             .partial = buffers[LATENT_PARTIAL]);
    pass_place(pass, (PlaceOp){.heads = 1,
                               .size = own.count,
                               .input = {buffers[LATENT_SUM], own.begin},
                               .output = {buffers[LATENT_SHARE]}});
    block_contribute(pass, block, buffers[LATENT_SHARE]);
}

static void run(Pass *pass, const LayerBlock *block) {
    const Weight *weights = block->weights->of;
    Buffer *routed = block->buffers[ROUTED];
    Part router_norm = weights[PART_ROUTER_NORM].values ? PART_ROUTER_NORM : PART_MLP_NORM;

    pass_normalize(pass, pass->residual, &weights[router_norm], routed);
    pass_multiply(pass, block->weights, PART_ROUTER,
                  (MatmulOp){.input = routed, .output = block->buffers[LOGITS]});
    if (weights[PART_EXPERTS_NORM].values)
        pass_normalize(pass, pass->residual, &weights[PART_EXPERTS_NORM], pass->normed);
    if (block->layer->expert_latent)
        run_latent_experts(pass, block);
    else
        run_experts(pass, block,
                    (ExpertsOp){.input = pass->normed,
                                .output = pass->partial,
                                .accumulate = block->accumulates,
                                .total_units = block->total_units});
}

const BlockType EXPERTS_BLOCK = {
    .last_matrix = PART_EXPERTS_OUTPUT, .output_norm = PART_EXPERTS_OUTPUT_NORM, .needs = needs, .run = run};
