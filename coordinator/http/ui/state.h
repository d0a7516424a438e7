/* What the page draws, as JSON. Its form is the page's own affair, and may change with it. */
#pragma once

#include "coordinator/http/ui/history.h"

void ui_write_state(const Router *router, const LoadHistory *history, Writer *out);
