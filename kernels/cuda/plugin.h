/* The CUDA backend, as its users see it. It is a plug-in, so that the programs start on a host that has no
 * NVIDIA library. Its own kernels give the same bits for the same steps; NCCL's sums need not. */
#pragma once

#include "common/gpu_order.h"
#include "kernels/backend.h"
#include "kernels/cuda/sizes.h"

typedef struct {
    int index;         /* among the visible GPUs */
    Dtype activations; /* fp16 or bf16. Weights meet them in that type, and the caches have it too */
    double timeout;    /* seconds that a wait may last; 0 for no limit */
    /* A promise that decode steps with as many rows make the same calls, so that a graph can replay them. */
    bool steps_repeat;
} CudaOptions;

typedef struct {
    char uuid[16], bus_id[16];
    uint64_t free_bytes, total_bytes;
} CudaFacts;

typedef enum { GROUP_STAGE, GROUP_JOB, GROUP_KINDS } GroupKind;

/* One member makes it, and hands it to the others. */
typedef struct {
    char bytes[128];
} GroupId;

/* The most that a rank's steps will move, and with whom. */
typedef struct {
    int rows, hidden;
    const Range *shares; /* as for `gather`; NULL in a stage that does not gather */
    int source;          /* the job's member that it receives from, or -1 */
    const int *targets;  /* those that it sends to */
    int target_count;
} CudaTraffic;

/* NCCL. Each operation works on the top `rows` rows of a buffer, and is queued like the backend's own. */
typedef struct {
    int (*version)(void); /* of the library that is loaded: 22809 is 2.28.9 */
    bool (*make_id)(GroupId *out, Error *);
    /* Waits for all `size` members. A rank that is alone in its stage need not join one. */
    bool (*join)(Backend *, GroupKind, const GroupId *, int member, int size, Error *);
    /* NCCL opens a connection, and takes its memory, when an operation first needs it. This runs them all, at
     * sizes up to the traffic's, and then reads what is free. Every rank calls it once, after joining and
     * before the backend's `prepare`. */
    bool (*rehearse)(Backend *, const CudaTraffic *, uint64_t *free_bytes, Error *);

    /* Within the stage. A sum is taken in its buffer's type. `shares` has each member's columns, which begin
     * at multiples of PANEL_ROWS, and member 0 gets them all, for up to LOGIT_ROWS rows. */
    bool (*all_reduce)(Backend *, Buffer *partial, int rows, Error *);
    bool (*gather)(Backend *, Buffer *logits, int rows, const Range *shares, Error *);

    /* Within the job: `receive` before a step's first operation, and `send` after its last. */
    bool (*receive)(Backend *, Buffer *, int rows, int member, Error *);
    bool (*send)(Backend *, const Buffer *, int rows, int member, Error *);
} CudaCollectives;

typedef struct {
    const char *version; /* of the project */
    Backend *(*open)(const CudaOptions *, CudaFacts *out, Error *);
    /* After a step's last operation, sets the GPU to work on it without waiting. end_step does so too. */
    bool (*launch)(Backend *, Error *);
    const CudaCollectives *collectives; /* NULL in a build without NCCL */
} CudaPlugin;

/* The visible GPUs. Quick, for it loads neither cuBLAS nor NCCL. With none, `why` says why. */
int cuda_count_gpus(Error *why);

/* The same GPUs, as ranks number them. */
GpuOrder cuda_order_gpus(void);

/* Whether the host has NVIDIA's driver, whatever this build can do with it. */
bool cuda_driver_is_present(void);

/* The plug-in stays loaded. */
const CudaPlugin *cuda_plugin_load(Error *err);
