/* A kernel, decoded from PTX once and then run a warp at a time. */
#pragma once

#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/ptx/module.h"

enum { LANES = 32, MAX_THREADS = 1024, MAX_OPERANDS = 14 };

/* Of a block on sm_80: unless the program asks for more, and at most. */
enum { USUAL_SHARED_BYTES = 48 * 1024, MAX_SHARED_BYTES = 227 * 1024 };

/* A bit for each lane of a warp. */
typedef uint32_t Mask;

/* 32 bits for each lane. A register of 64 bits takes two rows, the low one first. One of 16 bits has anything
 * in its upper half. A predicate is true unless 0. Constants have rows too. */
typedef struct {
    _Alignas(64) uint32_t of[LANES];
} Row;

/* The rows that every kernel starts with. */
enum {
    ROW_NONE,
    ROW_THREAD,
    ROW_BLOCK_SIZE = ROW_THREAD + 3,
    ROW_BLOCK = ROW_BLOCK_SIZE + 3,
    ROW_GRID_SIZE = ROW_BLOCK + 3,
    ROW_LANE = ROW_GRID_SIZE + 3,
    ROW_SINK,
    ROW_NEGATED = ROW_SINK + 2,
    ROW_FLUSHED,
    FIXED_ROWS = ROW_FLUSHED + 3,
};

typedef struct Warp Warp;
typedef struct Instruction Instruction;

/* Does an instruction for the lanes of `mask`, which is not empty. */
typedef void Action(Warp *warp, const Instruction *in, Mask mask);

typedef enum {
    FLOW_NEXT,
    FLOW_BRANCH,
    FLOW_EXIT,
    FLOW_MEMBERS,    /* waits for the lanes that the last operand names */
    FLOW_WHOLE_WARP, /* waits for all 32 */
    FLOW_BARRIER,    /* waits for the block */
} Flow;

typedef struct {
    uint32_t row;
    int32_t offset;
    bool wide;
} Address;

struct Instruction {
    Action *run;
    Flow flow;
    uint32_t guard;                  /* a predicate's row, or ROW_NONE */
    Mask inversion;                  /* of the guard */
    uint32_t detail;                 /* a branch's target, or what the form's `prepare` chose */
    uint32_t operands[MAX_OPERANDS]; /* rows, in the order written, with vectors spread and no addresses */
    uint8_t operand_count, address_count;
    uint8_t result_count; /* of the operands, those in the first place, where PTX has its results */
    bool wide;            /* the first of them has 64 bits */
    bool multiplies;      /* on tensor cores */
    bool in_main_loop;
    union {
        struct {
            Address addresses[2];
            Space space;
            uint8_t size; /* of an element */
            bool is_signed, read_only, releases;
        };
        struct {
            Action *plain; /* what `run` wraps in the modifiers */
            int rounding;
            bool flushes_sources, flushes_result, saturates;
        };
    };
    int place; /* or -1 */
};

typedef struct {
    int file, line, column;
} Position;

/* A .loc directive. */
typedef struct {
    Position at, inlined_at;
} Place;

typedef struct {
    uint32_t row;
    uint64_t value;
} Constant;

/* Variable i has the addresses around (i + 1) << VARIABLE_SHIFT to itself, so that an overrun reaches no
 * other. Its generic address is that plus VARIABLE_WINDOW, where no allocation lies. */
enum { VARIABLE_SHIFT = 20, MAX_VARIABLE_SIZE = 1 << (VARIABLE_SHIFT - 2) };
#define VARIABLE_WINDOW ((uint64_t)1 << 60)

typedef struct {
    Declaration declared;
    uint32_t address;
    uint32_t offset; /* in the storage of its space; dynamic shared memory follows the static */
} Variable;

typedef struct {
    const Module *module;
    const char *name;
    Instruction *code;
    Place *places;
    Constant *constants;
    Variable *variables; /* the parameters come first */
    size_t code_count, place_count, constant_count, variable_count, parameter_count;
    uint32_t row_count;
    uint32_t storage[SPACES]; /* bytes */
    unsigned max_threads;
    Row *rows[MAX_THREADS / LANES]; /* of each warp, made when first needed and kept */
} Kernel;

/* Reports whatever in the kernel is not modelled. Kernels are never freed. */
Kernel *kernel_decode(const Module *module, const char *name);

/* Numbers the rows anew, so that there are fewer. `is_wide` tells of each old row whether it begins a pair.
 */
void kernel_pack_rows(Kernel *kernel, const bool *is_wide);

/* Marks the loops that multiply on tensor cores, or all loops in a kernel that never does. */
void kernel_find_main_loops(Kernel *kernel);

/* "file.cuh:12, from file.cu:40" */
Phrase kernel_describe_place(const Kernel *kernel, int place);

/* "kernel NAME" */
Phrase kernel_name(const Kernel *kernel);

/* "kernel NAME at PLACE" */
Phrase kernel_describe(const Kernel *kernel, int place);

typedef struct {
    Kernel *kernel;
    unsigned grid[3], block[3];
    uint32_t dynamic_shared;
    uint8_t *parameters;
} Launch;

/* The caller holds memory_lock(). */
void kernel_run(const Launch *launch, int gpu);
