/* Rows of a matrix with fine scales, on their way into its arrays and out of them. */
#include "kernels/cuda/device/fine_formats.cuh"

enum { THREADS = 128 };

/* ---- Packing ---- */

DEVICE uint32_t word_of_integers(const uint8_t *codes, int bits, int word) {
    uint32_t packed = 0;
    for (int pair = 16 * word / bits; pair * bits < 16 * (word + 1); pair++) {
        int at = pair * bits - 16 * word; /* it is negative for the rest of a code from the word before */
        UNROLLED(odd, 2) packed |= ((uint32_t)codes[2 * pair + odd] << (at + 8) >> 8 & 0xffff) << 16 * odd;
    }
    return packed;
}

DEVICE uint32_t word_of_nibbles(const uint8_t *codes, bool has_signs, int word) {
    uint32_t packed = 0;
    UNROLLED(i, 8) {
        uint32_t code = codes[8 * word + i];
        packed |= (code & 7) << 4 * i | code >> 3 << (has_signs ? sign_bit_of(i) : 4 * i + 3);
    }
    return packed;
}

/* Puts `count` numbers of `size` bytes between those of the place's other row. */
DEVICE void interleave(const uint8_t *numbers, int count, int size, void *array, size_t place, int lower) {
    uint8_t *to = static_cast<uint8_t *>(array) + (2 * place * count + lower) * size;
    for (int i = 0; i < count; i++)
        for (int byte = 0; byte < size; byte++)
            to[2 * i * size + byte] = numbers[i * size + byte];
}

/* A thread takes a run of one row. */
static __global__ void place_runs(PackedMatrix matrix, RunSizes sizes, int first_row, int first_run,
                                  int count, const StagedRun *staged) {
    int index = blockIdx.x * THREADS + threadIdx.x, runs = matrix.stride / FINE_RUN_COLUMNS;
    if (index >= count)
        return;
    const StagedRun &own = staged[index];
    int row = first_row + (first_run + index) / runs, run = (first_run + index) % runs, lower = row / 8 % 2;
    size_t place = place_of(matrix, row, run);
    for (int word = 0; word < sizes.bits; word++) {
        int plane = word / 2, place_words = plane < sizes.bits / 2 ? 4 : 2;
        reinterpret_cast<uint32_t *>(plane_of(matrix, plane))[place * place_words + word % 2 * 2 + lower] =
            sizes.levels ? word_of_nibbles(own.codes, matrix.dtype != DTYPE_IQ4, word)
                         : word_of_integers(own.codes, sizes.bits, word);
    }
    interleave(own.fines, sizes.fines, sizes.fine_size, matrix.fine.fines, place, lower);
    if (run == 0 || (matrix.fine.first_run + run) % COARSE_RUNS == 0)
        interleave(own.coarse, sizes.coarse, sizes.coarse_size, matrix.fine.coarse,
                   coarse_place_of(matrix, row, run), lower);
}

cudaError_t launch_place_runs(const Queue *queue, PackedMatrix matrix, RunSizes sizes, size_t first,
                              int count, const StagedRun *staged) {
    size_t runs = matrix.stride / FINE_RUN_COLUMNS;
    place_runs<<<CEIL_DIV(count, THREADS), THREADS, 0, queue->stream>>>(matrix, sizes, int(first / runs),
                                                                        int(first % runs), count, staged);
    return cudaGetLastError();
}

/* ---- Unpacking ---- */

template <typename Launch>
static cudaError_t launch_in_either_type(const PackedMatrix &matrix, const Launch &launch) {
    return matrix.product == DTYPE_BF16 ? launch_in_fine_format<DTYPE_BF16>(matrix, launch)
                                        : launch_in_fine_format<DTYPE_FP16>(matrix, launch);
}

/* The grid's x is the step's row, and a thread takes a run. */
template <typename Format>
static __global__ void embed_runs(StepView step, PackedMatrix table, int first_token, Rows output) {
    int row = blockIdx.x, first = (blockIdx.y * THREADS + threadIdx.x) * FINE_RUN_COLUMNS;
    int index = step.rows[row].token - first_token;
    typename Format::Slab slab = load_slab<Format>(table, index < 0 ? table.rows : index, first);
    UNROLLED(v, Format::VECTORS) {
        RowPair pair = Format::weights(table, index, first, slab, v);
        if (first + 8 * v < output.stride)
            store_embedding(table, unpack_eight(Format::PRODUCT, index & 8 ? pair.lower : pair.upper), output,
                            row, first + 8 * v);
    }
}

struct LaunchEmbed {
    const Queue *queue;
    StepView step;
    int rows;
    const PackedMatrix &table;
    int first_token;
    Rows output;

    template <typename Format> cudaError_t with() const {
        dim3 grid(rows, CEIL_DIV(output.stride, THREADS * FINE_RUN_COLUMNS));
        embed_runs<Format><<<grid, THREADS, 0, queue->stream>>>(step, table, first_token, output);
        return cudaGetLastError();
    }
};

cudaError_t launch_embed_fine(const Queue *queue, StepView step, int rows, PackedMatrix table,
                              int first_token, Rows output) {
    return launch_in_either_type(table, LaunchEmbed{queue, step, rows, table, first_token, output});
}
