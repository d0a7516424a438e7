/* Deals out jobs of uneven lengths evenly. The jobs are laid end to end, and that line is cut into equal
 * shares. So a long job goes to many blocks, and many short ones go to one.
 *
 * Each warp works this out for itself from the step's positions. The grid therefore does not depend on any
 * length, and a graph can replay it. */
#pragma once

#include "kernels/cuda/device/prefixes.cuh"

/* Lengths are in turns of the caller's main loop. */
struct Dealing {
    int jobs, shares;
    /* Where there is little work, the last shares have none. The others then have up to `good_turns`, as long
     * as that leaves `enough_shares` of them. */
    int good_turns, enough_shares;
};

/* The part of a job that lies in one share. */
struct Portion {
    int job;
    int begin, end; /* its turns, counting from the job's first */
    int shares;     /* that the whole job lies in */
};

/* Calls `work(portion)` for each that the share has. All lanes must call it. */
template <typename Length, typename Work>
DEVICE void take_share(const Dealing &dealing, int share, Length length_of, Work work) {
    /* Beginning a job takes about as long as a turn, so each is followed by a gap of one. */
    auto room_for = [](int length) { return length + (length > 0); };
    int lane = threadIdx.x % WARP, total = 0;
#pragma unroll 4
    for (int job = lane; job < dealing.jobs; job += WARP)
        total += room_for(length_of(job));
    total = lanes_reduce<WARP>(total, Sum());
    int turns = max(CEIL_DIV(total, dealing.shares), min(total / dealing.enough_shares, dealing.good_turns));
    int begin = share * turns, end = min(begin + turns, total);

    /* The lanes look at the jobs from `job` on, which begins at `start`. */
    for (int job = 0, start = 0; max(start, begin) < end;) {
        int length = job + lane < dealing.jobs ? length_of(job + lane) : 0;
        int next_start = start + sum_through_lane(room_for(length));
        int passed = min(__popc(__ballot_sync(~0u, next_start <= max(start, begin))), WARP - 1);
        length = __shfl_sync(~0u, length, passed);
        next_start = __shfl_sync(~0u, next_start, passed);
        start = next_start - room_for(length);
        Portion portion = {job + passed, max(begin - start, 0), min(end - start, length),
                           (start + length - 1) / turns - start / turns + 1};
        job += passed + 1, start = next_start;
        if (portion.begin < portion.end)
            work(portion);
    }
}
