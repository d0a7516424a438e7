/* A layer's experts in a few launches, however many experts there are. Their grids depend only on the number
 * of rows. */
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

/* A tile reads its expert's weights once, so it has room for more than the mean, which few experts then
 * exceed. In the largest tiles the multiplications take longer than the reading, and empty room costs more
 * than a second tile. */
static int choose_tile_pairs(int rows, int pairs, int experts) {
    int mean = CEIL_DIV(pairs, experts), tile_pairs = 1;
    while (tile_pairs < MIN(rows, mean + mean / 2 + 4) && tile_pairs < USUAL_BLOCK_TOKENS)
        tile_pairs *= 2;
    return mean > USUAL_BLOCK_TOKENS ? MOST_BLOCK_TOKENS : tile_pairs;
}

/* Each pair's product with its own member of the group. */
static Product product_of_pairs(Routes routes, const MatrixGroup *group, Rows input, int row_pairs,
                                Rows output, int width) {
    const GroupTable *table = group->table;
    return (Product){.matrix = table->form,
                     .input = input,
                     .output = output,
                     .rows = routes.tile_pairs,
                     .width = width,
                     .members = {table->members},
                     .tile_count = routes.tile_count,
                     .tiles = routes.tiles,
                     .sorted = routes.sorted,
                     .row_pairs = row_pairs};
}

/* Gate, if there is one, up and the activation. That is one launch, unless gate and up differ in their form.
 */
static bool expand(Cuda *cuda, const ExpertsOp *op, Routes routes, Error *err) {
    const char *doing = "multiplying by experts";
    const ExpertRoom *room = &cuda->experts;
    int width = room->activated.columns;
    Rows input = cuda_rows(cuda, op->input);
    Product up =
        product_of_pairs(routes, op->up, input, routes.chosen, rows_skip(room->expanded, 0, width), width);
    up.biases[0] = cuda_rows(cuda, op->up_bias);
    Product first = up;
    if (op->gate) {
        first = product_of_pairs(routes, op->gate, input, routes.chosen, room->expanded, width);
        first.biases[0] = cuda_rows(cuda, op->gate_bias);
        if (!share_kernel(&first.matrix, &up.matrix))
            return LAUNCH(doing, launch_product, &first) && LAUNCH(doing, launch_product, &up) &&
                   LAUNCH("activating", launch_activate, op->rows * routes.chosen, op->function, true,
                          op->limit, room->expanded, room->activated);
        first.members[1] = up.members[0];
        first.biases[1] = up.biases[0];
    }
    first.activating = (Activating){true, op->gate != NULL, op->function, op->limit};
    first.output = room->activated;
    return LAUNCH(doing, launch_product, &first);
}

bool cuda_experts(Backend *backend, const ExpertsOp *op, Error *err) {
    Cuda *cuda = (Cuda *)backend;
    const ExpertRoom *room = &cuda->experts;
    const GroupTable *down = op->down->table;
    int experts = op->down->count, pairs = op->rows * op->routing.chosen;
    Routes routes = room->routes;
    routes.chosen = op->routing.chosen;
    routes.tile_pairs = choose_tile_pairs(op->rows, pairs, experts);
    routes.tile_count = most_tiles(pairs, experts, routes.tile_pairs);

    RouteWork router = {op->routing,
                        cuda_rows(cuda, op->logits),
                        cuda_rows(cuda, op->correction),
                        cuda_rows(cuda, op->scales),
                        cuda_rows(cuda, op->table),
                        down->members,
                        room->counters,
                        room->tickets};
    Product contract =
        product_of_pairs(routes, op->down, room->activated, 1, room->products, op->output->stride);
    Combination combine = {down->members, room->products, cuda_rows(cuda, op->down_bias),
                           cuda_rows(cuda, op->output), op->accumulate};
    return op->rows == 0 ||
           (LAUNCH("routing", launch_route, cuda->view, op->rows, &router, routes) &&
            expand(cuda, op, routes, err) && LAUNCH("multiplying by experts", launch_product, &contract) &&
            LAUNCH("adding up experts", launch_combine, op->rows, routes, &combine));
}
