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
    return (LayerNeeds){block_type(sizes->mixer)->needs(model, sizes, share),
                        block_type(sizes->feed_forward)->needs(model, sizes, share)};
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

uint64_t footprint_work_bytes(const Model *model, const Shard *shard, const Limits *limits, int threads) {
    uint64_t hidden = (uint64_t)model->hidden, widest_input = hidden;
    uint64_t row_bytes = hidden * (2 * sizeof(float) + sizeof(double)); /* residual, normed and partial */
    for (int layer = shard->layers.begin; range_has(shard->layers, layer); layer++) {
        if (footprint_twin(model, shard, layer) >= 0)
            continue;
        LayerNeeds needs = footprint_of_layer(model, shard, layer);
        for (int i = 0; i < BLOCK_BUFFERS; i++)
            row_bytes += (uint64_t)(needs.mixer.widths[i] + needs.feed_forward.widths[i]) * sizeof(float);
        int input = MAX(needs.mixer.widths[BLOCK_BUFFERS - 1], needs.feed_forward.widths[BLOCK_BUFFERS - 1]);
        widest_input = MAX(widest_input, (uint64_t)input);
    }
    row_bytes += widest_input * QUANTIZED_INPUT_BYTES;

    uint64_t rows = (uint64_t)limits->max_batch_tokens;
    uint64_t logits = MIN(rows, LOGIT_ROWS) * (uint64_t)footprint_logits(model, shard) * sizeof(float);
    uint64_t sampler = shard->last && shard->leader ? (uint64_t)model->vocabulary * SAMPLER_BYTES : 0;
    uint64_t panel = widest_input * PANEL_ROWS * sizeof(float);
    uint64_t scores = (uint64_t)limits->max_context * SCORE_BYTES;
    return rows * row_bytes + logits + (uint64_t)threads * (panel + scores + sampler);
}

/* Values are padded to whole panels, and a GPU pads the keys too. */
static uint64_t cached_elements(const BlockNeeds *needs, bool on_gpu) {
    int padded = ROUND_UP(needs->head_size, PANEL_ROWS), key = on_gpu ? padded : needs->head_size;
    return (uint64_t)needs->kv_heads * (uint64_t)(key + padded);
}

uint64_t footprint_page_bytes(const Model *model, const Shard *shard, Dtype dtype, bool on_gpu) {
    uint64_t elements = 0, of_layer = 0;
    for (int layer = shard->layers.begin; range_has(shard->layers, layer); layer++) {
        if (layer == shard->layers.begin || footprint_twin(model, shard, layer) != layer - 1) {
            LayerNeeds needs = footprint_of_layer(model, shard, layer);
            of_layer = cached_elements(&needs.mixer, on_gpu);
        }
        elements += of_layer;
    }
    return elements * PAGE_TOKENS * dtype_size(plan_kv_dtype(dtype));
}
