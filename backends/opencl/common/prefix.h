#ifndef TSV_OPENCL_COMMON_PREFIX_H
#define TSV_OPENCL_COMMON_PREFIX_H

#include "runtime/launch.h"

/* Replaces each count in `rows` rows by the sum of those before it. `product` may be NULL. */
static inline tsv_status sum_prefixes(const batch *work, prefix_job job, int64_t rows, void *counts,
                                      void *product) {
  extern const char prefix_source[];
  return enqueue(work, &(launch){prefix_source, "sum_prefixes", moving(1), rows * work->group,
                                 JOB(job), BUFFERS(counts, product)});
}

#endif
