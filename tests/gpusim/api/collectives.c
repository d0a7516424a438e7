#include "tests/gpusim/api/collectives.h"

#include "common/tensor/half.h"
#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Far less than on a real host, so that small models meet it. */
#define LARGE_SUM_BYTES (32 * KIB)

static const struct {
    const char *name;
    size_t size;
} TYPES[ncclNumTypes] = {
    [ncclInt8] = {"int8", 1},       [ncclUint8] = {"uint8", 1},       [ncclInt32] = {"int32", 4},
    [ncclFloat16] = {"float16", 2}, [ncclBfloat16] = {"bfloat16", 2}, [ncclFloat32] = {"float32", 4},
};

typedef struct {
    Work work;
    Member *member;
    size_t count;
    bool connects; /* and moves no data */
    Operation operations[];
} Group;

typedef struct {
    Message *items;
    size_t count;
} Messages;

static size_t size_of(const Operation *operation) {
    return operation->count * TYPES[operation->type].size;
}

static bool is_collective(const Operation *operation) {
    return operation->kind == OPERATION_SUM || operation->kind == OPERATION_GATHER;
}

static void check_buffer(const Operation *operation, const void *buffer, size_t size, int gpu) {
    memory_locate(gpu, (uintptr_t)buffer, size);
    report_unless((uintptr_t)buffer % TYPES[operation->type].size == 0, FAULT_ALIGNMENT, "a buffer is at %p",
                  buffer);
}

void operation_check(const Operation *operation, const Member *member, int gpu) {
    ncclDataType_t type = operation->type;
    bool is_float = type == ncclFloat32 || type == ncclFloat16 || type == ncclBfloat16;
    if (type >= ncclNumTypes || !TYPES[type].size || (operation->kind == OPERATION_SUM && !is_float) ||
        operation->count == 0)
        report(FAULT_UNMODELLED, "%zu elements of data type %d", operation->count, type);
    if (!is_collective(operation) && (operation->peer < 0 || operation->peer >= member->size))
        report(FAULT_USAGE, "there is no rank %d among %d", operation->peer, member->size);
    bool gathers = operation->kind == OPERATION_GATHER;
    size_t size = size_of(operation), received = gathers ? size * (size_t)member->size : size;
    if (operation->kind != OPERATION_RECEIVE)
        check_buffer(operation, operation->from, size, gpu);
    if (operation->kind != OPERATION_SEND)
        check_buffer(operation, operation->to, received, gpu);
    if (!is_collective(operation))
        return;
    const char *in_place = (const char *)operation->to + (gathers ? size * (size_t)member->rank : 0);
    if (operation->from != in_place && memory_overlaps(operation->from, size, operation->to, received))
        report(FAULT_USAGE, "the buffers overlap, but the operation is not in place");
}

static Label label_of(const Operation *operation, bool connects) {
    const char *name = operation->kind == OPERATION_SUM      ? "ncclAllReduce"
                       : operation->kind == OPERATION_GATHER ? "ncclAllGather"
                                                             : "ncclSend/ncclRecv";
    Label label;
    if (connects)
        snprintf(label.text, sizeof label.text, "its first %s", name);
    else
        snprintf(label.text, sizeof label.text, "%s of %zu x %s", name, operation->count,
                 TYPES[operation->type].name);
    return label;
}

/* In a sum or a gather, each rank sends its own to every rank, itself included. */
static void add_messages(Messages *messages, const Group *group, const Operation *operation, int gpu) {
    size_t size = group->connects ? 0 : size_of(operation);
    report_set_call(operation->call);
    for (int peer = 0; peer < group->member->size; peer++) {
        for (int sends = 0; sends < 2; sends++) {
            if (!is_collective(operation) &&
                (peer != operation->peer || sends != (operation->kind == OPERATION_SEND)))
                continue;
            Message message = {.peer = peer,
                               .sends = sends,
                               .label = label_of(operation, group->connects),
                               .bytes = heap_allocate(size),
                               .size = size,
                               .call = operation->call};
            if (sends && size)
                memcpy(message.bytes, memory_read(gpu, operation->from, size), size);
            APPEND(messages->items, messages->count, message);
        }
    }
}

/* A 16-bit sum is rounded after every term, as it is on its way round a ring. */
static void add_terms(const Operation *operation, void *to, const void *terms) {
    uint16_t *sums = to;
    const uint16_t *halves = terms;
    for (size_t i = 0; i < operation->count; i++) {
        if (operation->type == ncclFloat32)
            ((float *)to)[i] += ((const float *)terms)[i];
        else if (operation->type == ncclFloat16)
            sums[i] = fp16_from_float(fp16_to_float(sums[i]) + fp16_to_float(halves[i]));
        else
            sums[i] = bf16_from_float(bf16_to_float(sums[i]) + bf16_to_float(halves[i]));
    }
}

/* Returns the messages that follow the operation's own. All ranks add in one order, and get the same bits. */
static const Message *deliver(const Operation *operation, const Message *message, int ranks, int gpu) {
    if (operation->kind == OPERATION_SEND)
        return message + 1;
    report_set_call(operation->call);
    size_t size = message->size;
    void *to = memcpy(memory_write(gpu, operation->to, size), message->bytes, size);
    if (operation->kind == OPERATION_RECEIVE)
        return message + 1;
    for (int rank = 1; rank < ranks; rank++) {
        const void *theirs = message[2 * rank].bytes;
        if (operation->kind == OPERATION_SUM)
            add_terms(operation, to, theirs);
        else
            memcpy(memory_write(gpu, (char *)operation->to + (size_t)rank * size, size), theirs, size);
    }
    return message + 2 * ranks;
}

static void run_group(Work *work, int gpu) {
    const Group *group = (Group *)work;
    Messages messages = {0};
    memory_lock();
    for (size_t i = 0; i < group->count; i++)
        add_messages(&messages, group, &group->operations[i], gpu);
    memory_unlock();
    if (clique_exchange(group->member, messages.items, messages.count) && !group->connects) {
        memory_lock();
        const Message *next = messages.items;
        for (size_t i = 0; next && i < group->count; i++)
            next = deliver(&group->operations[i], next, group->member->size, gpu);
        memory_unlock();
    }
    for (size_t i = 0; messages.items && i < messages.count; i++)
        free(messages.items[i].bytes);
    free(messages.items);
}

static Group *create_group(Member *member, size_t room) {
    Group *group = work_create(sizeof *group + room * sizeof(Operation), run_group);
    group->work.meets_peers = true;
    group->member = member;
    return group;
}

Work *operations_work(Member *member, const Operation *operations, size_t count) {
    Group *group = create_group(member, count);
    memcpy(group->operations, operations, count * sizeof *operations);
    group->count = count;
    return &group->work;
}

/* In the proportions of eight H100s, where a peer takes 320 MiB, the ring 288 and the switch 256. The
 * communicator's own state is taken to be like a peer's. */
uint64_t connections_bytes(const Connections *made) {
    int peers =
        __builtin_popcount(made->peers[OPERATION_SEND]) + __builtin_popcount(made->peers[OPERATION_RECEIVE]);
    int tenths = 10 * (1 + peers) + 9 * made->has_ring + 8 * made->has_switch;
    return machine_find()->settings.nccl_memory * (uint64_t)tenths / 10;
}

/* Whether the operation needs one that is new. */
static bool note_connection(Connections *made, const Operation *operation) {
    if (!is_collective(operation)) {
        unsigned known = made->peers[operation->kind];
        made->peers[operation->kind] |= 1u << operation->peer;
        return made->peers[operation->kind] != known;
    }
    bool is_large = operation->kind == OPERATION_SUM && size_of(operation) >= LARGE_SUM_BYTES;
    bool *known = is_large ? &made->has_switch : &made->has_ring, is_new = !*known;
    *known = true;
    return is_new;
}

Work *connections_work(Member *member, Connections *made, const Operation *operations, size_t count) {
    Group *group = create_group(member, count);
    group->connects = true;
    for (const Operation *operation = operations; operation < operations + count; operation++) {
        if (note_connection(made, operation))
            group->operations[group->count++] = *operation;
    }
    if (group->count)
        return &group->work;
    work_release(&group->work);
    return NULL;
}
