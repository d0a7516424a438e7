/* The programs with which tests/system/test_gpusim.py tests the simulator.
 *
 * A case is correct unless it is given `bug`. The line that must then be blamed ends with a comment that has
 * the case's name, and any other line that must be named has the name and a plus sign. */
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <vector>

struct Case {
    Case(const char *name, void (*run)(bool bug));
};

#define CASE(name)                        \
    static void name(bool bug);           \
    static Case name##_case(#name, name); \
    static void name([[maybe_unused]] bool bug)

#define EXPECT(condition)  \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), exit(1)))

/* Success is 0 in all three libraries. */
#define OK(call) EXPECT((call) == 0)

template <typename T> T *unwritten(size_t count) {
    void *device;
    OK(cudaMalloc(&device, count * sizeof(T)));
    return static_cast<T *>(device);
}

template <typename T> T *upload(const std::vector<T> &values) {
    T *device = unwritten<T>(values.size());
    OK(cudaMemcpy(device, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    OK(cudaDeviceSynchronize());
    return device;
}

template <typename T> std::vector<T> download(const T *device, size_t count) {
    std::vector<T> values(count);
    OK(cudaDeviceSynchronize());
    OK(cudaMemcpy(values.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
}

/* 0, 1, 2... on the GPU. */
inline float *ramp(size_t count) {
    std::vector<float> values(count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)i;
    return upload(values);
}

inline cudaStream_t new_stream() {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}
