/* Between the protocol's structs and our own. */
#pragma once

#include "common/tensor/sampling.h"
#include "proto/wire.h"

/* The result points into `error`. */
Wire__Failure convert_error(const Error *error);

Error convert_failure(const Wire__Failure *failure);

Sampling convert_sampling(const Wire__Options *options);

/* Whether an event that has arrived has a kind, a known finish, known pieces, and alternatives that fit our
 * arrays. */
bool convert_event_is_sound(const Wire__Event *event);

/* Whether an event is its request's last. */
bool convert_event_is_last(const Wire__Event *event);
