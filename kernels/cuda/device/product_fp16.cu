/* The products in fp16. */
#include "kernels/cuda/device/product_choice.cuh"

cudaError_t launch_fp16_product(const Queue *queue, const Product *op) {
    return launch_in_product<DTYPE_FP16>(op->matrix, LaunchProduct{queue, *op});
}
