#include "engine/collectives.h"

static bool leave_as_it_is(Collectives *collectives, Buffer *buffer, int rows, Error *err) {
    (void)collectives, (void)buffer, (void)rows, (void)err;
    return true;
}

Collectives *collectives_alone(void) {
    static Collectives alone = {.all_reduce = leave_as_it_is, .gather_logits = leave_as_it_is};
    return &alone;
}
