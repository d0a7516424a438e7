/* What instructions compute. Most checks compile one expression twice, with nvcc for the simulator and with
 * the host's compiler and the toolkit's own host code for the reference. */
#include "tests/gpusim/cases/cases.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <string.h>

#define BOTH __host__ __device__

enum { SAMPLES = 20000, LANES = 32 };

template <typename To, typename From> static BOTH To as(From from) {
    To to;
    memcpy((void *)&to, &from, sizeof to);
    return to;
}

/* Any bits, with small and extreme ones often. As floats those are zeros, subnormals, infinities and NaNs. */
static uint64_t any_bits() {
    static const uint64_t EDGES[] = {0,          ~0ull,      0x80000000, 0x7fffffff,
                                     0x7f800000, 0x477ff000, 0x33000000, 1ull << 63};
    uint64_t bits = (uint64_t)mrand48() << 32 ^ (uint32_t)mrand48();
    return lrand48() % 4 == 0 ? EDGES[lrand48() % 8] + lrand48() % 3 - 1 : bits >> lrand48() % 4 * 19;
}

template <typename In, typename Function>
static __global__ void apply(const In *in, uint64_t *out, Function f) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < SAMPLES)
        out[i] = f(in[i], in[i + 1], in[i + 2]);
}

template <typename In, typename Function, typename Judge>
static void check(const char *text, const std::vector<In> &in, Function f, Judge agrees) {
    uint64_t *out = unwritten<uint64_t>(SAMPLES);
    apply<<<SAMPLES / 100, 100>>>(upload(in), out, f);
    std::vector<uint64_t> got = download(out, SAMPLES);
    for (int i = 0; i < SAMPLES; i++) {
        if (!agrees(got[i], in[i], in[i + 1], in[i + 2])) {
            fprintf(stderr, "%s is %#lx in sample %d\n", text, got[i], i);
            exit(1);
        }
    }
}

template <typename In> static std::vector<In> any_values() {
    std::vector<In> values(SAMPLES + 2);
    for (In &value : values)
        value = as<In>(any_bits());
    return values;
}

/* All NaNs are alike. */
template <typename T> static BOTH uint64_t bits_of(T value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    return value != value ? 1 : bits;
}

#define AGREE(In, device, host)                                                                 \
    check(                                                                                      \
        #device, any_values<In>(), [] __device__(In a, In b, In c) { return bits_of(device); }, \
        [](uint64_t got, In a, In b, In c) { return got == bits_of(host); })
#define SAME(In, expression) AGREE(In, expression, expression)

static __device__ uint32_t look_up(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t out;
    asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(out) : "r"(a), "r"(b), "r"(c), "n"(0xf0 & 0xcc | ~0xaa & 0xff));
    return out;
}

/* Unlike __byte_perm, the instruction can fill a byte with the sign of another. */
static __device__ uint32_t extend_bytes(uint32_t a) {
    uint32_t out;
    asm("prmt.b32 %0, %1, 0, 0xb3a2;" : "=r"(out) : "r"(a));
    return out;
}

CASE(integers) {
    AGREE(uint32_t, extend_bytes(a), (uint16_t)(int8_t)(a >> 16) | (uint32_t)(int8_t)(a >> 24) << 16);
    AGREE(uint32_t, look_up(a, b, c), a & b | ~c);
    SAME(uint32_t, a * b + c - (a >> b % 32) + (a << c % 32) + (a & ~b | c ^ a));
    SAME(uint32_t, a / (b | 1) + a % (c | 1) + a / 7 + max(a, b) + (a <= c) + (uint64_t)a * b);
    SAME(int32_t, (a / (b & ~1 | 2) ^ a % 7 ^ a >> (b & 31) ^ min(a, c) ^ (a < b)) + (int64_t)a * b);
    SAME(uint64_t, a * b + a / (b | 1) + a % (c | 1) + a / 10 + (a >> b % 64) + (a << c % 64) + max(a, c));
    SAME(int64_t, a / 1000 ^ a % (b & ~1 | 2) ^ a >> (c & 63) ^ min(a, b) ^ (a >= c));
    SAME(int16_t, (int16_t)(a * b) + (int8_t)c + (uint8_t)a + (uint16_t)b / 3 + (a > b));
    AGREE(uint32_t, __popc(a) + 64 * __clz(b), __builtin_popcount(a) + 64 * (b ? __builtin_clz(b) : 32));
    AGREE(uint32_t, __funnelshift_r(a, b, c), uint32_t(((uint64_t)b << 32 | a) >> c % 32));
    AGREE(uint32_t, __byte_perm(a, b, c & 0x7 | 0x4320),
          uint32_t(((uint64_t)b << 32 | a) >> c % 8 * 8 & 0xff | a >> 8 & 0xffff00 | b << 24));
}

CASE(floats) {
    SAME(float, fmaf(a, b, c));
    SAME(float, a / b);
    SAME(float, a < b ? a + c : a >= c ? sqrtf(b) : a * c);
    SAME(float, fabsf(fmaxf(a + 0.0f, b + 0.0f)));
    SAME(float, floorf(a) - rintf(b) + truncf(c));
    SAME(float, fabsf(a) < 2e9f ? (int)a : 0);
    SAME(double, (float)fma(a, b, c));
    SAME(uint32_t, (float)a - (float)(int)b);
    SAME(uint64_t, (double)a);
    AGREE(double, __double2float_rd(a), (float)a > a ? nextafterf((float)a, -INFINITY) : (float)a);
}

CASE(halves) {
    SAME(float, __float2half_rn(a));
    SAME(float, __float2bfloat16_rn(a));
    SAME(float, __high2float(__floats2half2_rn(a, b)));
    SAME(float, __low2float(__floats2bfloat162_rn(a, b)));
    SAME(__half, __half2float(a));
    SAME(__half2, __low2half(a + b));
    SAME(__half2, __high2half(a - b));
    SAME(__half2, __high2half(a * b));
    AGREE(__half2, __low2half(__hfma2(a, b, -c)),
          __double2half(fma((double)__low2float(a), __low2float(b), -__low2float(c))));
}

/* The toolkit's device code against the C library in double precision. */
#define NEAR(low, high, device, host)                                                                 \
    check(                                                                                            \
        #device, spread(low, high), [] __device__(float a, float, float) { return bits_of(device); }, \
        [](uint64_t got, double a, double, double) {                                                  \
            return fabs(as<float>(got) - (host)) <= 5e-7 * fabs(host);                                \
        })

static std::vector<float> spread(double low, double high) {
    std::vector<float> values(SAMPLES + 2);
    for (float &value : values)
        value = float(low + (high - low) * drand48());
    return values;
}

CASE(mathematics) {
    NEAR(-80, 80, expf(a), exp(a));
    NEAR(0, 1000, logf(a), log(a));
    NEAR(-1, 1, log1pf(a), log1p(a));
    NEAR(0, 1000, rsqrtf(a), 1 / sqrt(a));
    NEAR(-5, 5, tanhf(a), tanh(a));
    NEAR(-5, 5, erff(a), erf(a));
    NEAR(-1e6, 1e6, sinf(a), sin(a));
    NEAR(0, 100, powf(a, 2.5f), pow(a, 2.5));
}

/* ---- Lanes together ---- */

static __global__ void cooperate(int (*out)[LANES]) {
    int lane = threadIdx.x, steps = 0;
    for (int n = lane + 1; n != 1; steps++) /* lanes part here, and must meet again */
        n = n % 2 ? 3 * n + 1 : n / 2;
    out[0][lane] = __shfl_sync(~0u, steps, 26);
    out[1][lane] = __shfl_sync(~0u, lane, 11, 8);
    out[2][lane] = __shfl_up_sync(~0u, lane, 3, 16);
    out[3][lane] = __shfl_down_sync(~0u, lane, 3, 8);
    out[4][lane] = __shfl_xor_sync(~0u, lane, 5);
    out[5][lane] = __ballot_sync(~0u, lane % 4 == 1);
    out[6][lane] = __any_sync(~0u, lane == 9) + 2 * __all_sync(~0u, lane != 9);
    out[7][lane] = __syncthreads_count(lane < 5);
}

CASE(lanes) {
    int *out = unwritten<int>(8 * LANES);
    cooperate<<<1, LANES>>>(reinterpret_cast<int(*)[LANES]>(out));
    std::vector<int> got = download(out, 8 * LANES);
    for (int lane = 0; lane < LANES; lane++) {
        int up = lane % 16 < 3 ? lane : lane - 3, down = lane % 8 > 4 ? lane : lane + 3;
        int expected[] = {111, lane / 8 * 8 + 3, up, down, lane ^ 5, 0x22222222, 1, 5};
        for (int i = 0; i < 8; i++)
            EXPECT(got[i * LANES + lane] == expected[i]);
    }
}

/* D[16][8] = A[16][16] × B[16][8] + 1, all by rows. Fragments are laid out as in the PTX manual, and either
 * gathered by its formulas or loaded with ldmatrix. */
template <typename T> static __global__ void multiply(const T *a, const T *b, float *d, bool with_ldmatrix) {
    __shared__ __align__(16) T tiles[256 + 128];
    int lane = threadIdx.x, group = lane >> 2, member = lane % 4;
    __align__(16) T of_a[8], of_b[4];
    for (int i = 0; i < 8; i++)
        of_a[i] = a[(group + (i & 2) * 4) * 16 + member * 2 + (i & 1) + (i & 4) * 2];
    for (int i = 0; i < 4; i++)
        of_b[i] = b[(member * 2 + (i & 1) + (i & 2) * 4) * 8 + group];
    uint4 x = *reinterpret_cast<uint4 *>(of_a);
    uint2 y = *reinterpret_cast<uint2 *>(of_b);
    if (with_ldmatrix) {
        for (int i = lane; i < 256 + 128; i += LANES)
            tiles[i] = i < 256 ? a[i] : b[i - 256];
        __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                     : "r"((uint32_t)__cvta_generic_to_shared(tiles + lane % 16 * 16 + lane / 16 * 8)));
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(y.x), "=r"(y.y)
                     : "r"((uint32_t)__cvta_generic_to_shared(tiles + 256 + lane * 8)));
    }
    float sums[4] = {1, 1, 1, 1};
#define MMA(type)                                                                                          \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, " \
        "{%8, %9}, {%0, %1, %2, %3};"                                                                      \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                       \
        : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y.x), "r"(y.y))
    if constexpr (std::is_same_v<T, __half>)
        MMA("f16");
    else
        MMA("bf16");
    for (int i = 0; i < 4; i++)
        d[(group + (i & 2) * 4) * 8 + member * 2 + (i & 1)] = sums[i];
}

template <typename T> static void check_product(bool with_ldmatrix) {
    std::vector<T> a(256), b(128);
    for (int i = 0; i < 256; i++)
        a[i] = T(lrand48() % 201 - 100.0f), b[i / 2] = T(lrand48() % 201 - 100.0f);
    float *d = unwritten<float>(128);
    multiply<<<1, LANES>>>(upload(a), upload(b), d, with_ldmatrix);
    std::vector<float> got = download(d, 128);
    for (int i = 0; i < 128; i++) {
        float sum = 1;
        for (int k = 0; k < 16; k++)
            sum += float(a[i / 8 * 16 + k]) * float(b[k * 8 + i % 8]);
        EXPECT(got[i] == sum);
    }
}

CASE(tensor_cores) {
    for (bool with_ldmatrix : {false, true}) {
        check_product<__half>(with_ldmatrix);
        check_product<__nv_bfloat16>(with_ldmatrix);
    }
}
