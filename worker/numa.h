/* Keeps a rank's threads and memory on one socket, where a host has several. */
#pragma once

/* Moves the calling thread, and so the threads and memory that it makes later, to the NUMA nodes that hold
 * share `index` of `count` equal shares of the cores that it may use. It stays where it is if those nodes
 * have fewer cores than `threads`. Placing is only advice, so nothing here fails. */
void numa_place(int index, int count, int threads);
