#include "proto/wire.h"

#include "common/clock.h"
#include "common/tensor/sampling.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ThreadSanitizer cannot see how ZeroMQ hands a message from one thread to another. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define HAND_OVER(frame) __tsan_release(zmq_msg_data(frame))
#define TAKE_OVER(frame) __tsan_acquire(zmq_msg_data(frame))
#else
#define HAND_OVER(frame) ((void)0)
#define TAKE_OVER(frame) ((void)0)
#endif

static const uint8_t HEADER[] = {'L', 'L', 'M', WIRE_VERSION};

enum { MAGIC_BYTES = 3, DEAD_HOST_MS = 30000 };

/* Two bytes on the wire can unpack to a hundred, so the size of a frame alone does not bound memory. */
#define UNPACK_BUDGET_BYTES (2 * WIRE_MAX_MESSAGE_BYTES)

bool wire_encode(const Wire__Message *message, zmq_msg_t *frame, Error *err) {
    size_t size = sizeof HEADER + wire__message__get_packed_size(message);
    if (size > WIRE_MAX_MESSAGE_BYTES)
        return error_input(err, "a message of %zu bytes is past the protocol's limit of %zu MiB", size,
                           WIRE_MAX_MESSAGE_BYTES / MIB);
    if (zmq_msg_init_size(frame, size) != 0)
        return error_no_memory(err);
    uint8_t *data = zmq_msg_data(frame);
    memcpy(data, HEADER, sizeof HEADER);
    wire__message__pack(message, data + sizeof HEADER);
    HAND_OVER(frame);
    return true;
}

static void *allocate_within(void *budget, size_t size) {
    size_t *left = budget;
    if (size > *left)
        return NULL;
    *left -= size;
    return malloc(size);
}

static void release(void *budget, void *memory) {
    (void)budget;
    free(memory);
}

Wire__Message *wire_decode(zmq_msg_t *frame, Error *err) {
    TAKE_OVER(frame);
    const uint8_t *data = zmq_msg_data(frame);
    size_t size = zmq_msg_size(frame);
    if (size < sizeof HEADER || memcmp(data, HEADER, MAGIC_BYTES) != 0) {
        error_set(err, ERROR_INPUT, "does not speak llm-cluster's protocol; check the address");
        return NULL;
    }
    if (data[MAGIC_BYTES] != WIRE_VERSION) {
        error_set(err, ERROR_INPUT,
                  "speaks protocol version %d, but this program speaks version %d; use the same release of "
                  "llm-cluster on every host",
                  data[MAGIC_BYTES], WIRE_VERSION);
        return NULL;
    }
    size_t budget = UNPACK_BUDGET_BYTES;
    ProtobufCAllocator allocator = {allocate_within, release, &budget};
    Wire__Message *message = wire__message__unpack(&allocator, size - sizeof HEADER, data + sizeof HEADER);
    if (message && message->body_case != WIRE__MESSAGE__BODY__NOT_SET)
        return message;
    wire_free(message);
    error_set(err, ERROR_INPUT, "sent a malformed message");
    return NULL;
}

void wire_free(Wire__Message *message) {
    wire__message__free_unpacked(message, NULL);
}

static bool check_wishes(const Wire__Wishes *wishes, Error *err) {
    if (wishes->constraint.len > WIRE_MAX_CONSTRAINT_BYTES)
        return error_input(err, "the constraint has %zu bytes and the limit is %zu MiB; shorten it",
                           wishes->constraint.len, WIRE_MAX_CONSTRAINT_BYTES / MIB);
    if (wishes->biases && wishes->biases->n_ids > MAX_TOKEN_BIASES)
        return error_input(err, "logit_bias has %zu tokens and the limit is %d", wishes->biases->n_ids,
                           MAX_TOKEN_BIASES);
    if (wishes->cache_salt.len > WIRE_MAX_SALT_BYTES)
        return error_input(err, "cache_salt has %zu bytes and the limit is %d", wishes->cache_salt.len,
                           WIRE_MAX_SALT_BYTES);
    return true;
}

bool wire_check_sizes(const Wire__Submit *submit, Error *err) {
    if (submit->prompt.len > WIRE_MAX_PROMPT_BYTES)
        return error_input(err, "the prompt has %zu bytes and the limit is %zu MiB; shorten it",
                           submit->prompt.len, WIRE_MAX_PROMPT_BYTES / MIB);
    if (submit->messages.len > WIRE_MAX_PROMPT_BYTES)
        return error_input(err, "the messages have %zu bytes and the limit is %zu MiB; shorten them",
                           submit->messages.len, WIRE_MAX_PROMPT_BYTES / MIB);
    if (submit->n_prompt_ids > WIRE_MAX_PROMPT_IDS)
        return error_input(err, "the prompt has %zu ids and the limit is %zu; shorten it",
                           submit->n_prompt_ids, WIRE_MAX_PROMPT_IDS);
    if (submit->n_stop > WIRE_MAX_STOPS)
        return error_input(err, "the request has %zu stop strings and the limit is %d", submit->n_stop,
                           WIRE_MAX_STOPS);
    if (submit->n_stop_token_ids > WIRE_MAX_STOP_IDS)
        return error_input(err, "the request has %zu stop token ids and the limit is %d",
                           submit->n_stop_token_ids, WIRE_MAX_STOP_IDS);
    return !submit->wishes || check_wishes(submit->wishes, err);
}

bool wire_send(void *socket, const Wire__Message *message, Error *err) {
    zmq_msg_t frame;
    return wire_encode(message, &frame, err) && wire_send_frame(socket, &frame, err);
}

bool wire_send_frame(void *socket, zmq_msg_t *frame, Error *err) {
    int status;
    do
        status = zmq_msg_send(frame, socket, ZMQ_DONTWAIT);
    while (status < 0 && errno == EINTR);
    bool sent = status >= 0 || wire_system_error(err);
    zmq_msg_close(frame);
    return sent;
}

static bool receive_part(void *socket, zmq_msg_t *frame) {
    while (zmq_msg_recv(frame, socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

bool wire_receive_frame(void *socket, zmq_msg_t *frame) {
    zmq_msg_init(frame);
    if (!receive_part(socket, frame)) {
        zmq_msg_close(frame);
        return false;
    }
    if (zmq_msg_more(frame)) {
        while (receive_part(socket, frame) && zmq_msg_more(frame))
            continue;
        zmq_msg_close(frame);
        zmq_msg_init(frame);
    }
    return true;
}

void *wire_socket(void *context, int type, Error *err) {
    void *socket = context ? zmq_socket(context, type) : NULL;
    if (!socket) {
        wire_system_error(err);
        return NULL;
    }
    int64_t max_bytes = WIRE_MAX_MESSAGE_BYTES;
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_bytes, sizeof max_bytes);
    wire_set_option(socket, ZMQ_LINGER, 0);
    wire_set_option(socket, ZMQ_TCP_MAXRT, DEAD_HOST_MS);
    wire_set_option(socket, ZMQ_TCP_KEEPALIVE, 1);
    wire_set_option(socket, ZMQ_TCP_KEEPALIVE_IDLE, DEAD_HOST_MS / 1000);
    return socket;
}

void wire_set_option(void *socket, int option, int value) {
    zmq_setsockopt(socket, option, &value, sizeof value);
}

void wire_end_context(void *context) {
    while (context && zmq_ctx_term(context) != 0 && errno == EINTR)
        continue;
}

bool wire_system_error(Error *err) {
    return error_runtime(err, "ZeroMQ failed: %s", zmq_strerror(errno));
}

long wire_milliseconds_until(double deadline) {
    return (long)ceil(1000 * fmax(deadline - clock_seconds(), 0));
}
