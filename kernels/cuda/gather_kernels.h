/* The kernel, in device/rows.cu, that follows a gather. See kernels.h. */
#pragma once

#include "kernels/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `shares` has `rows` rows of floats from one member after another, with a multiple of 4 columns. Each row of
 * the output gets that row of each member, side by side, until its columns are full. */
cudaError_t launch_join_shares(const Queue *, int rows, Rows shares, Rows output);

#ifdef __cplusplus
}
#endif
