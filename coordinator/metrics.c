#include "coordinator/metrics.h"

const double HISTOGRAM_BOUNDS[HISTOGRAM_BUCKETS - 1] = {
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250};

void histogram_add(Histogram *histogram, double seconds) {
    size_t bucket = 0;
    while (bucket < COUNT_OF(HISTOGRAM_BOUNDS) && seconds > HISTOGRAM_BOUNDS[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += seconds;
}
