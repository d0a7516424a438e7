/* The products in bf16. */
#include "kernels/cuda/device/product_choice.cuh"

cudaError_t launch_bf16_product(const Queue *queue, const Product *op) {
    return launch_in_product<DTYPE_BF16>(op->matrix, LaunchProduct{queue, *op});
}
