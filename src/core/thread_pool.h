/* The default executor. */
#ifndef TSV_CORE_THREAD_POOL_H
#define TSV_CORE_THREAD_POOL_H

#include <tensieve/tensieve.h>

/* Makes sure of `threads` - 1 workers, while the call can still be refused. */
tsv_status tsv_pool_start(const char *operation, int threads);

/* Runs `task` on each of [0, count), on the caller and up to `threads` - 1 workers. It starts any
 * that are missing, and does without those that it cannot. */
void tsv_pool_run(int threads, int64_t count, tsv_task task, void *arg);

#endif
