#pragma once

#include "coordinator/router.h"

/* In Prometheus's text format. The caller frees `out->data`. */
bool metrics_render(const Router *router, Bytes *out, Error *err);
