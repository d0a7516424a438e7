#pragma once

#include "proto/wire.h"
#include "worker/link_replica.h"

/* Encodes the Join that introduces `replica`, having checked its tokenizer. On success the caller closes
 * `frame`. */
bool link_encode_join(const LinkReplica *replica, zmq_msg_t *frame, Error *err);
