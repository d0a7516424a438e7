#include "engine/footprint.h"

/* A backend's own scratch, in bytes. */
enum {
    QUANTIZED_INPUT_BYTES = 3, /* for each element of a matmul's input */
    SCORE_BYTES = 24,          /* for each position of the context, on each thread */
    SAMPLER_BYTES = 29,        /* for each token of the vocabulary, on each thread */
    ENTRY_BYTES = 1024,        /* for each channel of the widest entry, on each thread */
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

/* Whether an earlier layer of the shard has the same shape. */
static bool has_twin(const Model *model, const Shard *shard, int layer) {
    for (int other = layer - 1; other >= shard->layers.begin; other--)
        if (layer_has_shape_of(&model->layers[layer], &model->layers[other]))
            return true;
    return false;
}

BlockPlace footprint_owner(const Model *model, const Shard *shard, BlockPlace block, int buffer) {
    const Layer *own = &model->layers[block.layer];
    BlockKind kind = layer_blocks(own).kinds[block.place];
    const BlockType *type = block_type(kind);
    BufferNeed need = type->needs(model, own, shard_share(shard, own)).buffers[buffer];
    for (int layer = shard->layers.begin; layer < block.layer; layer++) {
        const Layer *other = &model->layers[layer];
        BlockList list = layer_blocks(other);
        for (int place = 0; place < list.count; place++) {
            if (list.kinds[place] != kind)
                continue;
            BlockNeeds needs = type->needs(model, other, shard_share(shard, other));
            if (buffer < needs.buffer_count && needs.buffers[buffer].columns == need.columns)
                return (BlockPlace){layer, place};
        }
    }
    return block;
}

bool footprint_makes_shortlists(const Shard *shard, bool on_gpu) {
    return shard->last && shard->peers.count > 1 && !on_gpu;
}

int footprint_logits(const Model *model, const Shard *shard, bool on_gpu) {
    if (!shard->last)
        return 0;
    int spare = footprint_makes_shortlists(shard, on_gpu) ? SHORTLIST_SPARE_COLUMNS : 0;
    return shard->leader ? model->vocabulary + shard->peers.count * spare : shard->vocabulary.count + spare;
}

/* It goes by the batch and not by the requests, which recurrent state settles only after the KV cache. */
int footprint_head_rows(const Limits *limits, bool on_gpu) {
    int decoding = on_gpu ? MIN(limits->max_batch_tokens / BATCH_TOKENS_A_REQUEST, MAX_GRAPH_ROWS) : 0;
    return MIN(limits->max_batch_tokens, MAX(decoding, LOGIT_ROWS));
}

int footprint_sampled_tokens(const Model *model, const Shard *shard, bool on_gpu) {
    if (shard->last && shard->leader)
        return model->vocabulary;
    return footprint_makes_shortlists(shard, on_gpu) ? shard->vocabulary.count : 0;
}

int footprint_steps(const Shard *shard, bool on_gpu) {
    bool passes_a_copy_on = shard->last ? shard->leader && shard->peers.count > 1 : true;
    return 1 + (passes_a_copy_on && !on_gpu);
}

int footprint_branches(const Model *model) {
    if (model->parts & PART_BIT(PART_MLP_OUTPUT_NORM))
        return 2;
    return model->streams.count || (model->parts & (PART_BIT(PART_MIXED_NORM) | PART_BIT(PART_FED_NORM)));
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

int footprint_widest_entry(const Model *model, const Shard *shard) {
    int widest = 0;
    for (int layer = shard->layers.begin; range_has(shard->layers, layer); layer++)
        if (!has_twin(model, shard, layer))
            widest = MAX(widest, footprint_of_layer(model, shard, layer).blocks[0].widest_entry);
    return widest;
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

/* A row of the buffers that no earlier block has. */
static uint64_t own_buffer_bytes(const Model *model, const Shard *shard, BlockPlace block,
                                 const BlockNeeds *needs) {
    uint64_t bytes = 0;
    for (int i = 0; i < needs->buffer_count; i++) {
        BufferNeed need = needs->buffers[i];
        if (footprint_owner(model, shard, block, i).layer == block.layer)
            bytes += (uint64_t)need.columns * (need.kind == BUFFER_PARTIAL ? sizeof(double) : sizeof(float));
    }
    return bytes;
}

/* A GPU's cache has 16 bits, whatever the dtype. */
static uint64_t spare_page_bytes(const Model *model, const Shard *shard) {
    uint64_t page = 0;
    for (StateKind kind = 0; kind < STATE_KINDS; kind++)
        page += footprint_page_bytes(model, shard, kind, DTYPE_FP16, true);
    return SPARE_PAGES * page;
}

uint64_t footprint_work_bytes(const Model *model, const Shard *shard, const Limits *limits, int threads,
                              bool on_gpu) {
    uint64_t hidden = (uint64_t)model->hidden, widest_input = hidden;
    uint64_t floats = 2 + (uint64_t)footprint_branches(model); /* with the residual and the normed input */
    floats += (uint64_t)model->streams.count;
    uint64_t row_bytes = hidden * (floats * sizeof(float) + sizeof(double));
    row_bytes += (uint64_t)model->indexer.chosen * sizeof(float);
    if (!shard->last && !on_gpu) /* the copy that is on its way to the next stage */
        row_bytes += (hidden * (uint64_t)MAX(model->streams.count, 1) + (uint64_t)model->indexer.chosen) *
                     sizeof(float);
    for (int layer = shard->layers.begin; range_has(shard->layers, layer); layer++) {
        if (has_twin(model, shard, layer))
            continue;
        LayerNeeds needs = footprint_of_layer(model, shard, layer);
        for (int i = 0; i < MAX_LAYER_BLOCKS; i++) {
            row_bytes += own_buffer_bytes(model, shard, (BlockPlace){layer, i}, &needs.blocks[i]);
            widest_input = MAX(widest_input, (uint64_t)needs.blocks[i].widest_input);
        }
    }
    row_bytes += widest_input * QUANTIZED_INPUT_BYTES;

    uint64_t rows = (uint64_t)limits->max_batch_tokens;
    uint64_t logits = (uint64_t)footprint_head_rows(limits, on_gpu) *
                      (uint64_t)footprint_logits(model, shard, on_gpu) * sizeof(float);
    uint64_t sampler = (uint64_t)footprint_sampled_tokens(model, shard, on_gpu) * SAMPLER_BYTES;
    uint64_t panel = widest_input * PANEL_ROWS * sizeof(float);
    uint64_t scores = (uint64_t)limits->max_context * SCORE_BYTES;
    uint64_t experts = expert_bytes(footprint_experts(model, shard), rows, threads, on_gpu);
    uint64_t entries = (uint64_t)footprint_widest_entry(model, shard) * ENTRY_BYTES;
    uint64_t spare_pages = on_gpu ? spare_page_bytes(model, shard) : 0;
    return rows * row_bytes + logits + experts + spare_pages +
           (uint64_t)threads * (panel + scores + sampler + entries);
}

uint64_t footprint_slot_bytes(const Model *model, const Shard *shard) {
    uint64_t floats = 0;
    for (int layer = shard->layers.begin; range_has(shard->layers, layer); layer++) {
        const Layer *sizes = &model->layers[layer];
        if (sizes->mixer == BLOCK_NONE)
            continue;
        BlockNeeds needs = block_type(sizes->mixer)->needs(model, sizes, shard_share(shard, sizes));
        floats += (uint64_t)ROUND_UP(needs.recent_floats, PANEL_ROWS) + (uint64_t)needs.state_floats;
    }
    return floats * sizeof(float);
}

bool footprint_is_recurrent(const Model *model) {
    Shard everything = shard_of_everything(model);
    return footprint_slot_bytes(model, &everything) > 0;
}

/* In one page. Values and entries are padded to whole panels, and a GPU pads the keys too. */
static uint64_t cached_elements(const BlockNeeds *needs, StateKind kind, bool on_gpu) {
    int padded = ROUND_UP(needs->head_size, PANEL_ROWS), key = on_gpu ? padded : needs->head_size;
    uint64_t elements =
        needs->state == kind ? (uint64_t)needs->kv_heads * (uint64_t)(key + padded) * PAGE_TOKENS : 0;
    for (const EntryNeed *own = needs->entries; own < needs->entries + BLOCK_ENTRY_CACHES; own++)
        if (own->channels > 0 && own->kind == kind)
            elements += (uint64_t)ROUND_UP(own->channels, PANEL_ROWS) * (uint64_t)entries_in_page(own->group);
    return elements;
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
            of_layer = cached_elements(&needs.blocks[0], kind, on_gpu);
        }
        elements += of_layer;
    }
    return elements * dtype_size(plan_kv_dtype(dtype));
}
