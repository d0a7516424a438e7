/* NCCL, with a process for each rank. */
#include "tests/gpusim/cases/cases.cuh"

#include <nccl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

struct Rank {
    int rank;
    ncclComm_t comm;
    cudaStream_t stream;
    float *values; /* rank, rank + 1... */

    ncclResult_t settle() const {
        ncclResult_t state = ncclInProgress;
        while (state == ncclInProgress)
            OK(ncclCommGetAsyncError(comm, &state));
        return state;
    }

    void sum(size_t n) const {
        float *x = values;
        auto status = ncclAllReduce(x, x, n, ncclFloat, ncclSum, comm, stream); /* counts_differ */
        EXPECT(status == ncclSuccess || (status == ncclInProgress && settle() == ncclSuccess));
    }
};

enum { COUNT = 50001 }; /* several of the pieces in which the simulator moves a message */

static Rank join(const ncclUniqueId &id, int rank, int ranks, bool blocking) {
    OK(cudaSetDevice(rank));
    Rank own = {rank, nullptr, new_stream(), ramp(COUNT + ranks) + rank};
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    EXPECT(ncclCommInitRankConfig(&own.comm, ranks, id, rank, &config) ==
           (blocking ? ncclSuccess : ncclInProgress));
    OK(own.settle());
    return own;
}

/* Once a process has failed, the others would wait for ever. */
template <typename Body> static void in_processes(int count, Body body) {
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    std::vector<pid_t> children(count);
    for (int rank = 0; rank < count; rank++) {
        if ((children[rank] = fork()) == 0) {
            body(id, rank);
            exit(0);
        }
        EXPECT(children[rank] > 0);
    }
    bool failed = false;
    int status;
    for (pid_t ended; (ended = wait(&status)) > 0;) {
        failed |= status != 0;
        for (pid_t &child : children) {
            child = child == ended ? 0 : child;
            if (child && failed)
                kill(child, SIGKILL);
        }
    }
    EXPECT(!failed);
}

template <typename Body> static void on_ranks(int ranks, bool blocking, Body body) {
    in_processes(ranks, [&](const ncclUniqueId &id, int rank) {
        Rank own = join(id, rank, ranks, blocking);
        body(own);
        OK(ncclCommDestroy(own.comm));
    });
}

CASE(counts_differ) {
    on_ranks(3, true, [&](const Rank &own) {
        own.sum(COUNT - (bug && own.rank == 2));
        std::vector<float> sums = download(own.values, COUNT);
        for (int i = 0; i < COUNT; i++)
            EXPECT(sums[i] == 3 * i + 3);
    });
}

CASE(types_differ) {
    on_ranks(2, true, [&](const Rank &own) {
        if (own.rank == 0)
            OK(ncclSend(own.values, 8, bug ? ncclInt32 : ncclFloat, 1, own.comm, own.stream));
        else
            OK(ncclRecv(own.values, 8, ncclFloat, 0, own.comm, own.stream)); /* types_differ */
        EXPECT(download(own.values, 8)[7] == 7);
    });
}

/* The first two turns connect the ranks. Then rank 0 sends before the sum, and not after it. */
CASE(order_differs) {
    on_ranks(2, true, [&](const Rank &own) {
        float *x = own.values;
        for (int turn = 0; turn < 4; turn++) {
            if (turn % 2 == (bug && turn >= 2 && own.rank == 0))
                OK(ncclAllReduce(x, x, 1, ncclFloat, ncclSum, own.comm, own.stream)); /* order_differs */
            else if (own.rank == 0)
                OK(ncclSend(x, 1, ncclFloat, 1, own.comm, own.stream));
            else
                OK(ncclRecv(x, 1, ncclFloat, 0, own.comm, own.stream));
        }
        EXPECT(download(own.values, 1)[0] == 2);
    });
}

CASE(exchange_not_grouped) {
    on_ranks(3, true, [&](const Rank &own) {
        float *got = unwritten<float>(COUNT);
        int next = (own.rank + 1) % 3, previous = (own.rank + 2) % 3;
        if (!bug)
            OK(ncclGroupStart());
        OK(ncclSend(own.values, COUNT, ncclFloat, next, own.comm, own.stream)); /* exchange_not_grouped */
        OK(ncclRecv(got, COUNT, ncclFloat, previous, own.comm, own.stream));
        OK(ncclGroupEnd());
        EXPECT(download(got, COUNT).back() == COUNT - 1 + previous);
    });
}

CASE(call_not_settled) {
    on_ranks(1, false, [&](const Rank &own) {
        float *term = own.values + 7, *sum = unwritten<float>(1);
        ncclAllReduce(term, sum, 1, ncclFloat, ncclSum, own.comm, own.stream); /* call_not_settled+ */
        if (!bug)
            OK(own.settle());
        OK(cudaStreamSynchronize(own.stream)); /* call_not_settled */
        EXPECT(download(sum, 1)[0] == 7);
    });
}

CASE(sum_in_graph) {
    on_ranks(2, false, [&](const Rank &own) {
        cudaGraph_t graph;
        cudaGraphExec_t replay;
        OK(cudaStreamBeginCapture(own.stream, cudaStreamCaptureModeRelaxed));
        own.sum(1);
        OK(cudaStreamEndCapture(own.stream, &graph));
        OK(cudaGraphInstantiate(&replay, graph, 0));
        for (int turn = 0; turn < 3; turn++)
            OK(cudaGraphLaunch(replay, own.stream));
        EXPECT(download(own.values, 1)[0] == 4);
        OK(cudaGraphExecDestroy(replay) || cudaGraphDestroy(graph));
    });
}

CASE(ranks_share_gpu) {
    in_processes(2, [](const ncclUniqueId &id, int rank) {
        ncclComm_t comm;
        EXPECT(ncclCommInitRank(&comm, 2, id, rank) == ncclInvalidUsage);
    });
}

CASE(hosts_share_gpu) {
    in_processes(2, [](const ncclUniqueId &id, int rank) {
        ncclComm_t comm;
        setenv("NCCL_HOSTID", rank ? "one" : "other", true);
        OK(ncclCommInitRank(&comm, 2, id, rank));
    });
}

CASE(gather_out_of_place) {
    on_ranks(3, true, [&](const Rank &own) {
        float *all = own.values, *mine = all + 4 * own.rank + bug;
        OK(ncclAllGather(mine, all, 4, ncclFloat, own.comm, own.stream)); /* gather_out_of_place */
        std::vector<float> got = download(all, 12);
        for (int i = 0; i < 12; i++)
            EXPECT(got[i] == i + i / 4);
    });
}

/* With --nccl-memory=10M. */
CASE(connections_take_memory) {
    on_ranks(2, true, [](const Rank &own) {
        size_t before, after, total;
        OK(cudaMemGetInfo(&before, &total));
        auto mib_taken = [&] {
            OK(cudaMemGetInfo(&after, &total));
            return (before - after) >> 20;
        };
        for (int turn = 0; turn < 2; turn++) {
            own.sum(1);
            EXPECT(mib_taken() == 9);
        }
        own.sum(COUNT);
        EXPECT(mib_taken() == 17);
        OK(own.rank ? ncclRecv(own.values, 1, ncclFloat, 0, own.comm, own.stream)
                    : ncclSend(own.values, 1, ncclFloat, 1, own.comm, own.stream));
        EXPECT(mib_taken() == 27);
    });
}

/* Rank 1 ends after one sum. Rank 0 starts another, and can only give it up. */
template <typename Watch> static void lose_peer(Watch watch) {
    in_processes(2, [&](const ncclUniqueId &id, int rank) {
        Rank own = join(id, rank, 2, false);
        own.sum(1);
        OK(cudaStreamSynchronize(own.stream));
        if (rank == 1)
            return;
        ncclAllReduce(own.values, own.values, 1, ncclFloat, ncclSum, own.comm, own.stream);
        watch(own);
        EXPECT(cudaStreamQuery(own.stream) == cudaErrorNotReady);
        OK(ncclCommAbort(own.comm));
        OK(cudaStreamSynchronize(own.stream));
    });
}

CASE(dead_peer_stalls) {
    lose_peer([](const Rank &own) {
        for (int turn = 0; turn < 200; turn++)
            EXPECT(own.settle() == ncclSuccess && cudaStreamQuery(own.stream) == cudaErrorNotReady);
    });
}

CASE(dead_peer_fails) {
    lose_peer([](const Rank &own) {
        while (own.settle() == ncclSuccess)
            EXPECT(cudaStreamQuery(own.stream) == cudaErrorNotReady);
        EXPECT(own.settle() == ncclRemoteError);
    });
}
