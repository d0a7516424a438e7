#include "text/digest.h"

#include <xxhash.h>

uint64_t digest_bytes(uint64_t digest, Span bytes) {
    return XXH3_64bits_withSeed(bytes.data, bytes.size, digest);
}

uint64_t digest_number(uint64_t digest, uint64_t number) {
    return digest_bytes(digest, (Span){(const char *)&number, sizeof number});
}
