/* Sleeping on a word of memory, which several processes may share. */
#pragma once

#include <stdatomic.h>

/* Sleeps while `*word` is `seen`, for `seconds` at most (negative: no limit). May return early. */
void futex_wait(atomic_uint *word, unsigned seen, double seconds);

void futex_wake_all(atomic_uint *word);

/* One turn of a busy wait. */
static inline void spin_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
