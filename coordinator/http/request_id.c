#include "coordinator/http/request_id.h"

#include "coordinator/job.h"

#include <inttypes.h>
#include <stdio.h>

RequestId request_id_choose(const char *given) {
    enum { HALF_BITS = 48 };
    const uint64_t half = (UINT64_C(1) << HALF_BITS) - 1;
    RequestId id = {0};
    if (!*given)
        snprintf(id.text, sizeof id.text, "req_%012" PRIx64 "%012" PRIx64, job_random() & half,
                 job_random() & half);
    for (size_t i = 0; given[i] && i < sizeof id.text - 1; i++)
        id.text[i] = (char)(given[i] >= ' ' && given[i] <= '~' ? given[i] : '?');
    return id;
}
