/* Indices grouped by the slice that they name; jobs.h has the format. */
#ifndef TSV_OPENCL_INDEX_GROUPING_H
#define TSV_OPENCL_INDEX_GROUPING_H

#include "common/axes.h"
#include "index/jobs.h"

/* The variant of a program that reads these indices. */
variant with_keys(variant elements, const tsv_indices *given);

/* `grouping_offset` matters if they are grouped, or are about to be. */
indices indices_of(const tsv_indices *given, int64_t grouping_offset);

/* How many lists a grouping has. */
static inline int64_t owners_of(int64_t count, int64_t size) { return smaller(count, size); }

/* How many windows a level of lists.cl has; 0 if no list can reach it. */
static inline int64_t windows_at(int level, int64_t count) {
  const int64_t last = (count - 1) >> level * RUN_BITS;
  return last > 0 ? last + 1 : 0;
}

/* Takes one block of scratch. */
tsv_status group_indices(batch *work, const tsv_indices *given, void *grouping, int64_t offset);

#endif
