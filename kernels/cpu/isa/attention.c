/* The KV cache's two kernels. Attention reads even the newest keys and values from the rounded cache, and
 * adds in order of absolute position, so neither the chunking of a prompt nor the paging shows in it. */
#include "kernels/cpu/isa/isa.h"
#include "kernels/cpu/isa/tile.h"

enum { PAGES_AHEAD = 4 }; /* of prefetching. The processor cannot guess where the next page is */

static char *cache_head(const KvCache *cache, int page, int head) {
    return cache->data + ((size_t)page * (size_t)cache->shape.heads + (size_t)head) * cache->head_bytes;
}

static void store_head(const KvCache *cache, char *head, int slot, const float *key, const float *value) {
    int size = cache->shape.head_size;
    for (int begin = 0; begin < size; begin += LANES) {
        int count = MIN(size - begin, LANES);
        Lanes values = lanes_load_first(value + begin, count);
        if (cache->shape.dtype == DTYPE_FP32) {
            for (int i = begin; i < begin + count; i++)
                ((float *)head)[i * LANES + slot] = key[i];
            lanes_store((float *)(head + cache->key_bytes) + (begin + slot) * LANES, values);
        } else {
            uint16_t rounded[LANES];
            lanes_store_fp16(rounded, lanes_load_first(key + begin, count));
            for (int i = 0; i < count; i++)
                ((uint16_t *)head)[(begin + i) * LANES + slot] = rounded[i];
            lanes_store_fp16((uint16_t *)(head + cache->key_bytes) + (begin + slot) * LANES, values);
        }
    }
}

void KERNEL(store)(const StoreOp *op, const RowRun *run) {
    int size = op->cache->shape.head_size, kv_heads = op->cache->shape.heads;
    const int32_t *pages = run->pages[op->cache->shape.kind];
    for (int i = 0; i < run->rows.count; i++) {
        int row = run->rows.begin + i, position = run->position + i;
        float *qkv = buffer_floats(op->qkv, row);
        for (int h = 0; h < op->heads + kv_heads; h++) {
            float *head = qkv + h * size;
            const Buffer *norm = h < op->heads ? op->query_norm : op->key_norm;
            if (norm)
                KERNEL(rms_norm)(head, buffer_floats(norm, 0), size, op->epsilon, head);
            if (op->angles)
                KERNEL(rotate)(head, buffer_floats(op->angles, row), op->angles->columns / 2, op->pairing, 1);
            if (h < op->heads)
                continue;
            float *value = head + kv_heads * size;
            if (op->norms_values)
                KERNEL(rms_norm)(value, NULL, size, op->epsilon, value);
            store_head(op->cache, cache_head(op->cache, pages[position / LANES], h - op->heads),
                       position % LANES, head, value);
        }
    }
}

typedef struct {
    const float *vector;
    float *scores; /* by absolute position */
    float *output;
    int begin, end;    /* the positions that it sees */
    float slope, sink; /* the latter is minus infinity for none */
} Query;

/* Queries that share a KV head, in order of position. */
typedef struct {
    const AttendOp *op;
    const int32_t *pages;
    int kv_head;
    int begin, end; /* the positions that any of them sees */
    Query queries[MAX_TILE_ROWS];
} QueryTile;

/* The tile's head in the sequence's nth page, or in its last. */
INLINE const char *page_head(const QueryTile *tile, int page) {
    return cache_head(tile->op->cache, tile->pages[MIN(page, (tile->end - 1) / LANES)], tile->kv_head);
}

INLINE void multiply_keys(const QueryTile *tile, int panels, int rows, Dtype dtype) {
    const KvCache *cache = tile->op->cache;
    const float *inputs[MAX_TILE_ROWS];
    FOR_ROWS(r) inputs[r] = tile->queries[r].vector;
    for (int page = tile->begin / LANES; page * LANES < tile->end; page += panels) {
        const char *keys[MAX_TILE_PANELS], *ahead[MAX_TILE_PANELS];
        FOR_PANELS(p) {
            keys[p] = page_head(tile, page + p);
            ahead[p] = page_head(tile, page + p + PAGES_AHEAD);
        }
        TileSums sums;
        tile_clear(sums, panels, rows);
        tile_accumulate(sums, keys, ahead, inputs, 0, cache->shape.head_size, panels, rows, dtype);
        FOR_PANELS(p) FOR_ROWS(r) lanes_store(tile->queries[r].scores + (page + p) * LANES, sums[p][r]);
    }
}

/* Turns a query's scores into weights, which are 0 where it does not see. Returns their sum. */
static float softmax(const QueryTile *tile, const Query *query) {
    int begin = tile->begin / LANES * LANES;
    Lanes unseen = lanes_set(-INFINITY), largest = lanes_set(query->sink), scale = lanes_set(tile->op->scale);
    for (int at = begin; at < tile->end; at += LANES) {
        Lanes distance = lanes_count_from(at - (query->end - 1));
        Lanes score = lanes_multiply(lanes_load(query->scores + at), scale);
        score = lanes_fma(distance, lanes_set(query->slope), score);
        if (at + LANES > query->end)
            score = lanes_if_less(lanes_set(0), distance, unseen, score);
        if (at < query->begin)
            score =
                lanes_if_less(distance, lanes_set((float)(query->begin - (query->end - 1))), unseen, score);
        lanes_store(query->scores + at, score);
        largest = lanes_max(score, largest);
    }
    Lanes shift = lanes_set(lanes_largest(largest)), total = lanes_set(0);
    for (int at = begin; at < tile->end; at += LANES) {
        Lanes weight = lanes_exp(lanes_subtract(lanes_load(query->scores + at), shift));
        lanes_store(query->scores + at, weight);
        total = lanes_add(total, weight);
    }
    if (!tile->op->sinks)
        return lanes_sum(total);
    return lanes_sum(total) + lanes_largest(lanes_exp(lanes_subtract(lanes_set(query->sink), shift)));
}

/* Adds the positions that only the tile's later rows see. */
INLINE void add_last_values(TileSums sums, const QueryTile *tile, const size_t *offsets, int panels, int rows,
                            Dtype dtype) {
    for (int at = tile->queries[0].end; at < tile->end; at++) {
        const char *slot = page_head(tile, at / LANES) + (size_t)(at % LANES) * column_bytes(dtype);
        FOR_ROWS(r) if (at < tile->queries[r].end) {
            Lanes weight = lanes_set(tile->queries[r].scores[at]);
            FOR_PANELS(p) sums[p][r] = lanes_fma(column_load(slot + offsets[p], dtype), weight, sums[p][r]);
        }
    }
}

/* Past a query's own position lie another request's leftovers, or drafts that may have overflowed. So those
 * are never multiplied, even by 0. */
INLINE void multiply_values(const QueryTile *tile, const float *totals, int panels, int rows, Dtype dtype) {
    const KvCache *cache = tile->op->cache;
    int size = cache->shape.head_size, last = (size - 1) / LANES, shared_end = tile->queries[0].end;
    for (int first = 0; first <= last; first += panels) {
        TileSums sums;
        tile_clear(sums, panels, rows);
        size_t offsets[MAX_TILE_PANELS];
        FOR_PANELS(p) {
            offsets[p] = cache->key_bytes + (size_t)MIN(first + p, last) * LANES * column_bytes(dtype);
        }
        for (int at = tile->begin / LANES * LANES; at < shared_end; at += LANES) {
            const char *page = page_head(tile, at / LANES),
                       *later = page_head(tile, at / LANES + PAGES_AHEAD);
            const char *values[MAX_TILE_PANELS], *ahead[MAX_TILE_PANELS];
            const float *inputs[MAX_TILE_ROWS];
            FOR_PANELS(p) {
                values[p] = page + offsets[p];
                ahead[p] = later + offsets[p];
            }
            FOR_ROWS(r) inputs[r] = tile->queries[r].scores + at;
            tile_accumulate(sums, values, ahead, inputs, MAX(tile->begin - at, 0),
                            MIN(shared_end - at, LANES), panels, rows, dtype);
        }
        add_last_values(sums, tile, offsets, panels, rows, dtype);
        FOR_PANELS(p) FOR_ROWS(r) {
            int channel = (first + p) * LANES;
            if (channel < size)
                lanes_store_first(tile->queries[r].output + channel,
                                  lanes_divide(sums[p][r], lanes_set(totals[r])), size - channel);
        }
    }
}

INLINE void attend_tile(const QueryTile *tile, int rows, Dtype dtype) {
    multiply_keys(tile, FLOAT_TILE_PANELS(rows), rows, dtype);
    float totals[MAX_TILE_ROWS];
    for (int r = 0; r < rows; r++)
        totals[r] = softmax(tile, &tile->queries[r]);
    multiply_values(tile, totals, FLOAT_TILE_PANELS(rows), rows, dtype);
}

void KERNEL(attend)(const AttendOp *op, const RowRun *run, int kv_head, int part, int parts, float *scores) {
    int size = op->cache->shape.head_size, group_begin = kv_head * op->group - op->group_offset;
    int first_head = MAX(group_begin, 0), heads = MIN(group_begin + op->group, op->heads) - first_head;
    size_t stride = attention_stride(run->position + run->rows.count);
    QueryTile tile = {.op = op, .pages = run->pages[op->cache->shape.kind], .kv_head = kv_head};

    int total = run->rows.count * heads, tiles = CEIL_DIV(total, MAX_TILE_ROWS);
    for (int number = tiles * part / parts; number < tiles * (part + 1) / parts; number++) {
        int done = total * number / tiles,
            count = total * (number + 1) / tiles - done; /* even tiles are the fastest */
        for (int r = 0; r < count; r++, done++) {
            int row = run->rows.begin + done / heads, head = first_head + done % heads;
            int end = run->position + done / heads + 1;
            tile.queries[r] = (Query){.vector = buffer_floats(op->qkv, row) + head * size,
                                      .scores = scores + (size_t)r * stride,
                                      .output = buffer_floats(op->output, row) + head * size,
                                      .begin = op->window ? MAX(end - op->window, 0) : 0,
                                      .end = end,
                                      .slope = op->slopes ? buffer_floats(op->slopes, 0)[head] : 0,
                                      .sink = op->sinks ? buffer_floats(op->sinks, 0)[head] : -INFINITY};
        }
        tile.begin = tile.queries[0].begin;
        tile.end = tile.queries[count - 1].end;
#define ATTEND_FP16(rows) attend_tile(&tile, rows, DTYPE_FP16)
#define ATTEND_FP32(rows) attend_tile(&tile, rows, DTYPE_FP32)
        if (op->cache->shape.dtype == DTYPE_FP16)
            WITH_CONSTANT_ROWS(count, ATTEND_FP16);
        else
            WITH_CONSTANT_ROWS(count, ATTEND_FP32);
    }
}
