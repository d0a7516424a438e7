#pragma once

#include "common/error.h"

#include <pthread.h>

/* Starts a thread that blocks every signal, so that signals interrupt the waits of the program's own. */
bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument, Error *err);

/* Whether the program was started with a signal ignored, as nohup does with SIGHUP. It should then stay so.
 */
bool signal_is_ignored(int number);
