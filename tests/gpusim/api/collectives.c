#include "tests/gpusim/api/collectives.h"

#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/heap.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

void operation_check(const Operation *operation, const Member *member, int gpu) {
    bool sums = operation->kind == OPERATION_SUM;
    if (operation->type >= ncclNumTypes || !TYPES[operation->type].size ||
        (sums && operation->type != ncclFloat32) || operation->count == 0)
        report(FAULT_UNMODELLED, "%zu elements of data type %d", operation->count, operation->type);
    if (!sums && (operation->peer < 0 || operation->peer >= member->size))
        report(FAULT_USAGE, "there is no rank %d among %d", operation->peer, member->size);
    size_t size = size_of(operation);
    const void *buffers[] = {operation->kind == OPERATION_RECEIVE ? operation->to : operation->from,
                             operation->kind == OPERATION_SEND ? operation->from : operation->to};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        memory_locate(gpu, (uintptr_t)buffers[i], size);
        report_unless((uintptr_t)buffers[i] % TYPES[operation->type].size == 0, FAULT_ALIGNMENT,
                      "a buffer is at %p", buffers[i]);
    }
    if (buffers[0] != buffers[1] && memory_overlaps(buffers[0], size, buffers[1], size))
        report(FAULT_USAGE, "the buffers overlap, but are not the same");
}

static Label label_of(const Operation *operation, bool connects) {
    const char *name = operation->kind == OPERATION_SUM ? "ncclAllReduce" : "ncclSend/ncclRecv";
    Label label;
    if (connects)
        snprintf(label.text, sizeof label.text, "its first %s", name);
    else
        snprintf(label.text, sizeof label.text, "%s of %zu x %s", name, operation->count,
                 TYPES[operation->type].name);
    return label;
}

/* In a sum, each rank sends its terms to every rank, itself included. */
static void add_messages(Messages *messages, const Group *group, const Operation *operation, int gpu) {
    bool sums = operation->kind == OPERATION_SUM;
    size_t size = group->connects ? 0 : size_of(operation);
    report_set_call(operation->call);
    for (int peer = 0; peer < group->member->size; peer++) {
        for (int sends = 0; sends < 2; sends++) {
            if (!sums && (peer != operation->peer || sends != (operation->kind == OPERATION_SEND)))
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

/* Returns the messages that follow the operation's own. All ranks add in one order, and get the same bits. */
static const Message *deliver(const Operation *operation, const Message *message, int ranks, int gpu) {
    if (operation->kind == OPERATION_SEND)
        return message + 1;
    report_set_call(operation->call);
    void *to = memcpy(memory_write(gpu, operation->to, message->size), message->bytes, message->size);
    if (operation->kind == OPERATION_RECEIVE)
        return message + 1;
    for (int rank = 1; rank < ranks; rank++)
        for (size_t i = 0; i < operation->count; i++)
            ((float *)to)[i] += ((const float *)message[2 * rank].bytes)[i];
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

Work *connections_work(Member *member, Connections *made, const Operation *operations, size_t count) {
    Group *group = create_group(member, count);
    group->connects = true;
    for (const Operation *operation = operations; operation < operations + count; operation++) {
        unsigned *known = &made->peers[operation->kind];
        unsigned peers = operation->kind == OPERATION_SUM ? ~0u : 1u << operation->peer;
        if (peers & ~*known)
            group->operations[group->count++] = *operation;
        *known |= peers;
    }
    if (group->count)
        return &group->work;
    work_release(&group->work);
    return NULL;
}
