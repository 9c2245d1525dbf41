/* Cutting a job into pieces for the call's threads. */
#ifndef TSV_CPU_PARALLEL_H
#define TSV_CPU_PARALLEL_H

#include <tensieve/backend.h>

/* Runs `task` on ranges that cover [0, items), each item moving about `item_bytes`. A small job
 * runs inline as one range. Where the ranges are cut depends on the threads, so results must not.
 *
 * Tasks run with subnormals kept and rounding to nearest, whatever mode their thread was in; so
 * all floating-point arithmetic belongs in a task. */
void tsv_cpu_parallel(const tsv_call *call, int64_t items, int64_t item_bytes, tsv_task task,
                      void *arg);

/* How many threads a job of `bytes` is worth. */
int64_t tsv_cpu_threads_for(const tsv_call *call, int64_t bytes);

/* Whether an output is too large for the cache to be of use, so that it is best streamed. */
static inline bool tsv_cpu_exceeds_cache(int64_t bytes) { return bytes > 16 << 20; }

#endif
