/* Moves weights through a bounded buffer. */
#pragma once

#include "common/base.h"

#define STREAM_MAX_BYTES (160 * MIB)
