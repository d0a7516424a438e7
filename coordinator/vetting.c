#include "coordinator/vetting.h"

#include "text/digest.h"
#include "text/grammar/grammar.h"

/* A bad grammar with the digest of a good one would only be refused later, by the replica. */
bool vetting_check(Vetting *vetting, Span description, Error *err) {
    if (description.size == 0)
        return true;
    uint64_t digest = digest_bytes(0, description);
    atomic_uint_least64_t *entry = &vetting->digests[digest % VETTING_REMEMBERED];
    if (atomic_load(entry) == digest)
        return true;
    Grammar *grammar = grammar_compile(description, err);
    if (!grammar)
        return false;
    grammar_free(grammar);
    atomic_store(entry, digest);
    return true;
}
