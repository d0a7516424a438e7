/* The kernels that make cached entries. */
#include "kernels/cpu/isa/entries.h"

#include "kernels/cpu/isa/isa.h"

static void store_entry(const EntryCache *cache, char *entry, const float *values) {
    for (int i = 0, count = cache->rows->columns; i < count; i += LANES) {
        Lanes x = lanes_load_first(values + i, count - i);
        if (cache->rows->kind == BUFFER_HALF)
            lanes_store_fp16((uint16_t *)entry + i, x);
        else
            lanes_store((float *)entry + i, x);
    }
}

void KERNEL(place)(const PlaceOp *op, int row, const RowRun *at) {
    const EntryCache *cache = &op->cache;
    if (cache->rows && (run_position(at, row) + 1) % cache->group != 0)
        return;
    for (int h = 0; h < op->heads; h++) {
        float *head = head_floats(op->input, row, h);
        if (op->normed)
            KERNEL(normalize)(op->norm, head, op->weight, op->bias, op->normed, op->epsilon, head);
        if (op->angles) {
            const float *angles = buffer_floats(op->angles, row);
            int pairs = op->angles->columns / 2;
            KERNEL(rotate)(head + op->first_rotated, angles, pairs, op->pairing, op->backwards ? -1 : 1);
        }
        if (op->output.buffer)
            memcpy(head_floats(op->output, row, h), head, (size_t)op->size * sizeof *head);
        if (cache->rows)
            store_entry(cache, entry_at(cache, at, run_position(at, row) / cache->group), head);
    }
}

/* Some channels of what one position gives to an entry. */
typedef struct {
    Lanes value, gate;
} Offer;

INLINE Offer offer_of(const CompressOp *op, const RowRun *at, int position, bool in_own_group, int channel) {
    int size = op->output->columns, width = op->tail.rows->columns / 2, count = size - channel;
    int column = channel + (op->overlaps && in_own_group ? size : 0);
    const char *tail = entry_at(&op->tail, at, position);
    Lanes bias = lanes_load_first(buffer_floats(op->biases, position % op->group) + column, count);
    return (Offer){entry_load_first(&op->tail, tail, column, count),
                   lanes_add(entry_load_first(&op->tail, tail, width + column, count), bias)};
}

void KERNEL(compress)(const CompressOp *op, int row, const RowRun *at) {
    int end = run_position(at, row) + 1, own_begin = end - op->group;
    if (end % op->group != 0)
        return;
    int begin = op->overlaps ? MAX(own_begin - op->group, 0) : own_begin;
    for (int channel = 0; channel < op->output->columns; channel += LANES) {
        Lanes largest = lanes_set(-INFINITY), total = lanes_set(0), sum = lanes_set(0);
        for (int position = begin; position < end; position++)
            largest = lanes_max(offer_of(op, at, position, position >= own_begin, channel).gate, largest);
        for (int position = begin; position < end; position++) {
            Offer offer = offer_of(op, at, position, position >= own_begin, channel);
            Lanes weight = lanes_exp(lanes_subtract(offer.gate, largest));
            total = lanes_add(total, weight);
            sum = lanes_fma(weight, offer.value, sum);
        }
        lanes_store(buffer_floats(op->output, row) + channel, lanes_divide(sum, total));
    }
}
