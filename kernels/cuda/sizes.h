/* The largest models that the kernels take. */
#pragma once

enum { GPU_MAX_HEAD_SIZE = 512, GPU_MAX_HIDDEN = 24576 };
