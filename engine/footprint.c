#include "engine/footprint.h"

/* A backend's own scratch, in bytes. */
enum {
    QUANTIZED_INPUT_BYTES = 3, /* for each element of a matmul's input */
    SCORE_BYTES = 24,          /* for each position of the context, on each thread */
    SAMPLER_BYTES = 20,        /* for each token of the vocabulary, on each thread */
};

LayerNeeds footprint_of_layer(const Model *model, const Shard *shard, int layer) {
    const Layer *sizes = &model->layers[layer];
    LayerShare share = shard_share(shard, sizes);
    BlockList list = layer_blocks(sizes);
    LayerNeeds needs = {0};
    for (int i = 0; i < list.count; i++)
        needs.blocks[i] = block_type(list.kinds[i])->needs(model, sizes, share);
    return needs;
}

int footprint_twin(const Model *model, const Shard *shard, int layer) {
    for (int other = layer - 1; other >= shard->layers.begin; other--)
        if (layer_has_shape_of(&model->layers[layer], &model->layers[other]))
            return other;
    return -1;
}

int footprint_logits(const Model *model, const Shard *shard) {
    if (!shard->last)
        return 0;
    return shard->leader ? model->vocabulary : shard->vocabulary.count;
}

int footprint_branches(const Model *model) {
    if (model->parts & PART_BIT(PART_MLP_OUTPUT_NORM))
        return 2;
    return model->parts & (PART_BIT(PART_MIXED_NORM) | PART_BIT(PART_FED_NORM)) ? 1 : 0;
}

ExpertLimits footprint_experts(const Model *model, const Shard *shard) {
    ExpertLimits most = {0};
    for (int layer = shard->layers.begin; model->most_experts && range_has(shard->layers, layer); layer++) {
        LayerNeeds needs = footprint_of_layer(model, shard, layer);
        for (int i = 0; i < MAX_LAYER_BLOCKS; i++) {
            ExpertLimits own = needs.blocks[i].experts;
            most = (ExpertLimits){MAX(most.chosen, own.chosen), MAX(most.hidden, own.hidden),
                                  MAX(most.width, own.width)};
        }
    }
    return most;
}

/* For each expert that a row chooses, a GPU keeps three activations and an output. A CPU keeps one
 * activation, which it may quantize, and each of its threads has room for the rows in hand. */
static uint64_t expert_bytes(ExpertLimits experts, uint64_t rows, int threads, bool on_gpu) {
    uint64_t pairs = rows * (uint64_t)experts.chosen, width = (uint64_t)experts.width,
             hidden = (uint64_t)experts.hidden;
    if (on_gpu)
        return pairs * (3 * width * sizeof(uint16_t) + hidden * sizeof(float));
    uint64_t thread_bytes =
        MIN(rows, CPU_EXPERT_ROWS) * (hidden + 2 * MIN(width, CPU_EXPERT_COLUMNS)) * sizeof(float);
    return pairs * width * (sizeof(float) + QUANTIZED_INPUT_BYTES) + (uint64_t)threads * thread_bytes;
}

static uint64_t buffer_bytes(const BlockNeeds *needs) {
    uint64_t bytes = 0;
    for (const BufferNeed *buffer = needs->buffers; buffer < needs->buffers + needs->buffer_count; buffer++)
        bytes +=
            (uint64_t)buffer->columns * (buffer->kind == BUFFER_PARTIAL ? sizeof(double) : sizeof(float));
    return bytes;
}

uint64_t footprint_work_bytes(const Model *model, const Shard *shard, const Limits *limits, int threads,
                              bool on_gpu) {
    uint64_t hidden = (uint64_t)model->hidden, widest_input = hidden;
    uint64_t floats = 2 + (uint64_t)footprint_branches(model); /* with the residual and the normed input */
    uint64_t row_bytes = hidden * (floats * sizeof(float) + sizeof(double));
    for (int layer = shard->layers.begin; range_has(shard->layers, layer); layer++) {
        if (footprint_twin(model, shard, layer) >= 0)
            continue;
        LayerNeeds needs = footprint_of_layer(model, shard, layer);
        for (int i = 0; i < MAX_LAYER_BLOCKS; i++) {
            row_bytes += buffer_bytes(&needs.blocks[i]);
            widest_input = MAX(widest_input, (uint64_t)needs.blocks[i].widest_input);
        }
    }
    row_bytes += widest_input * QUANTIZED_INPUT_BYTES;

    uint64_t rows = (uint64_t)limits->max_batch_tokens;
    uint64_t logits = MIN(rows, LOGIT_ROWS) * (uint64_t)footprint_logits(model, shard) * sizeof(float);
    uint64_t sampler = shard->last && shard->leader ? (uint64_t)model->vocabulary * SAMPLER_BYTES : 0;
    uint64_t panel = widest_input * PANEL_ROWS * sizeof(float);
    uint64_t scores = (uint64_t)limits->max_context * SCORE_BYTES;
    uint64_t experts = expert_bytes(footprint_experts(model, shard), rows, threads, on_gpu);
    return rows * row_bytes + logits + experts + (uint64_t)threads * (panel + scores + sampler);
}

/* Values are padded to whole panels, and a GPU pads the keys too. */
static uint64_t cached_elements(const BlockNeeds *needs, bool on_gpu) {
    int padded = ROUND_UP(needs->head_size, PANEL_ROWS), key = on_gpu ? padded : needs->head_size;
    return (uint64_t)needs->kv_heads * (uint64_t)(key + padded);
}

int footprint_window(const Model *model) {
    Shard everything = shard_of_everything(model);
    int widest = 0;
    for (int layer = 0; layer < model->layer_count; layer++) {
        LayerNeeds needs = footprint_of_layer(model, &everything, layer);
        widest = MAX(widest, needs.blocks[0].window);
    }
    return widest;
}

int footprint_pages(const Limits *limits, StateKind kind) {
    return kind == STATE_WINDOWED && limits->window_pages ? limits->window_pages : limits->kv_pages;
}

static bool keeps_what_the_last_did(const Model *model, const Shard *shard, int layer) {
    const Layer *own = &model->layers[layer];
    return layer > shard->layers.begin && layer_has_shape_of(own, own - 1) && own->window == own[-1].window;
}

uint64_t footprint_page_bytes(const Model *model, const Shard *shard, StateKind kind, Dtype dtype,
                              bool on_gpu) {
    uint64_t elements = 0, of_layer = 0;
    for (int layer = shard->layers.begin; range_has(shard->layers, layer); layer++) {
        if (!keeps_what_the_last_did(model, shard, layer)) {
            LayerNeeds needs = footprint_of_layer(model, shard, layer);
            of_layer = needs.blocks[0].state == kind ? cached_elements(&needs.blocks[0], on_gpu) : 0;
        }
        elements += of_layer;
    }
    return elements * PAGE_TOKENS * dtype_size(plan_kv_dtype(dtype));
}
