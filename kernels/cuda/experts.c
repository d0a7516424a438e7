/* A layer's experts in six launches, however many experts there are, or in seven if gate and up differ in
 * their form. Their grids depend only on the number of rows. */
#include "kernels/cuda/state.h"

/* Every expert may leave one tile part empty. */
static int most_tiles(int pairs, int experts, int tile_pairs) {
    return MIN(pairs, experts + pairs / tile_pairs);
}

static bool allocate_rows(Cuda *cuda, BufferKind kind, int rows, int columns, Rows *out, Error *err) {
    const Buffer *buffer = cuda->table.buffer_create(&cuda->table, kind, rows, columns, err);
    *out = cuda_rows(cuda, buffer);
    return buffer;
}

bool cuda_prepare_experts(Cuda *cuda, ExpertLimits limits, int rows, Error *err) {
    if (limits.chosen == 0)
        return true;
    ExpertRoom *room = &cuda->experts;
    Routes *routes = &room->routes;
    int pairs = rows * limits.chosen, width = ROUND_UP(limits.width, PANEL_ROWS);
#define ALLOCATE(array) ((array) = cuda_allocate(cuda, MEMORY_DEVICE, (size_t)pairs * sizeof *(array), err))
    return ALLOCATE(routes->choices) && ALLOCATE(routes->sorted) && ALLOCATE(routes->tiles) &&
           ALLOCATE(room->tickets) &&
           (room->counters = cuda_allocate(cuda, MEMORY_DEVICE, MAX_EXPERTS * sizeof *room->counters, err)) &&
           allocate_rows(cuda, BUFFER_ACTIVATION, pairs, 2 * width, &room->expanded, err) &&
           allocate_rows(cuda, BUFFER_ACTIVATION, pairs, width, &room->activated, err) &&
           allocate_rows(cuda, BUFFER_FLOAT, pairs, limits.hidden, &room->products, err);
}

/* Whether one kernel can multiply by both. */
static bool share_kernel(const PackedMatrix *a, const PackedMatrix *b) {
    return a->dtype == b->dtype && a->mixed == b->mixed && !a->fine.form.type == !b->fine.form.type;
}

/* Each pair's products with its expert's gate, if it has one, and up, side by side. */
static bool expand(Cuda *cuda, const ExpertsOp *op, Routes routes, Error *err) {
    const ExpertRoom *room = &cuda->experts;
    const GroupTable *up = op->up->table, *left = op->gate ? op->gate->table : up;
    bool together = op->gate && share_kernel(&left->form, &up->form);
    GroupedMatmul first = {
        .groups = {left->members, up->members},
        .biases = {cuda_rows(cuda, op->gate ? op->gate_bias : op->up_bias), cuda_rows(cuda, op->up_bias)},
        .group_count = together ? 2 : 1,
        .width = room->activated.columns,
        .form = left->form,
        .input = cuda_rows(cuda, op->input),
        .output = room->expanded};
    GroupedMatmul second = first;
    second.groups[0] = up->members;
    second.biases[0] = first.biases[1];
    second.form = up->form;
    second.output = rows_skip(room->expanded, 0, first.width);
    return LAUNCH("multiplying by experts", launch_grouped_matmul, routes, &first) &&
           (together || !op->gate ||
            LAUNCH("multiplying by experts", launch_grouped_matmul, routes, &second));
}

bool cuda_experts(Backend *backend, const ExpertsOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    const ExpertRoom *room = &cuda->experts;
    const GroupTable *down = op->down->table;
    int experts = op->down->count, pairs = op->rows * op->routing.chosen;
    Routes routes = room->routes;
    routes.chosen = op->routing.chosen;
    routes.tile_pairs = pairs > experts * FEW_TILE_PAIRS / 2 ? MANY_TILE_PAIRS : FEW_TILE_PAIRS;
    routes.tile_count = most_tiles(pairs, experts, routes.tile_pairs);

    RouteWork router = {op->routing,
                        cuda_rows(cuda, op->logits),
                        cuda_rows(cuda, op->correction),
                        cuda_rows(cuda, op->scales),
                        cuda_rows(cuda, op->table),
                        down->members,
                        room->counters,
                        room->tickets};
    GroupedMatmul contract = {.groups = {down->members},
                              .group_count = 1,
                              .width = op->output->stride,
                              .form = down->form,
                              .input = room->activated,
                              .output = room->products,
                              .input_by_pair = true};
    Combination combine = {down->members, room->products, cuda_rows(cuda, op->down_bias),
                           cuda_rows(cuda, op->output), op->accumulate};
    return op->rows == 0 || (LAUNCH("routing", launch_route, cuda->view, op->rows, &router, routes) &&

                             expand(cuda, op, routes, err) &&
                             LAUNCH("activating", launch_activate, pairs, op->function, op->gate != NULL,
                                    op->limit, room->expanded, room->activated) &&
                             LAUNCH("multiplying by experts", launch_grouped_matmul, routes, &contract) &&
                             LAUNCH("adding up experts", launch_combine, op->rows, routes, &combine));
}
