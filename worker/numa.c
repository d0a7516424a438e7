#include "worker/numa.h"

#include "common/base.h"

#include <hwloc.h>

/* hwloc numbers cores so that each node's are adjacent. */
static void find_nodes(hwloc_topology_t topology, hwloc_const_cpuset_t allowed, int index, int count,
                       hwloc_nodeset_t out) {
    int64_t cores = hwloc_get_nbobjs_inside_cpuset_by_type(topology, allowed, HWLOC_OBJ_PU);
    int64_t first = cores * index / count, end = MAX(cores * (index + 1) / count, first + 1);
    for (int64_t i = first; i < MIN(end, cores); i++)
        hwloc_bitmap_or(
            out, out,
            hwloc_get_obj_inside_cpuset_by_type(topology, allowed, HWLOC_OBJ_PU, (unsigned)i)->nodeset);
}

/* Without HWLOC_MEMBIND_STRICT, a full node spills to the others instead of ending the process. */
static void bind_to_share(hwloc_topology_t topology, int index, int count, int threads) {
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc(), cores = hwloc_bitmap_alloc(), nodes = hwloc_bitmap_alloc();
    if (allowed && cores && nodes && hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0) {
        find_nodes(topology, allowed, index, count, nodes);
        hwloc_cpuset_from_nodeset(topology, cores, nodes);
        hwloc_bitmap_and(cores, cores, allowed);
        hwloc_membind_policy_t policy =
            hwloc_bitmap_weight(nodes) > 1 ? HWLOC_MEMBIND_INTERLEAVE : HWLOC_MEMBIND_BIND;
        if (hwloc_bitmap_weight(cores) >= threads &&
            hwloc_set_cpubind(topology, cores, HWLOC_CPUBIND_THREAD) == 0)
            hwloc_set_membind(topology, nodes, policy, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET);
    }
    hwloc_bitmap_free(allowed);
    hwloc_bitmap_free(cores);
    hwloc_bitmap_free(nodes);
}

void numa_place(int index, int count, int threads) {
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return;
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                  "x86"); /* which visits every core */
    if (hwloc_topology_load(topology) == 0 && hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE) > 1)
        bind_to_share(topology, index, count, threads);
    hwloc_topology_destroy(topology);
}
