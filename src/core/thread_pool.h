/* The default executor. */
#ifndef TSV_CORE_THREAD_POOL_H
#define TSV_CORE_THREAD_POOL_H

#include <tensieve/tensieve.h>

enum { MAX_THREADS = 1024 };

/* tsv_get_num_threads, but a TENSIEVE_THREADS that makes no sense is an error. */
tsv_status tsv_default_threads(const char *operation, int32_t *threads);

/* Makes sure of `threads` - 1 workers, while the call can still be refused. */
tsv_status tsv_pool_start(const char *operation, int threads);

/* Runs `task` on each of [0, count), on the caller and up to `threads` - 1 workers. It starts any
 * that are missing, and does without those that it cannot. */
void tsv_pool_run(int threads, int64_t count, tsv_task task, void *arg);

#endif
