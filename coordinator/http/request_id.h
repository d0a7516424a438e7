/* What a request is called in its reply and in the access log. */
#pragma once

#define REQUEST_ID_HEADER "X-Request-Id"

typedef struct {
    char text[128 + 1];
} RequestId;

/* The client's own, cut to size and with '?' for each byte that is not printable ASCII. If `given` is empty,
 * a random one. */
RequestId request_id_choose(const char *given);
