/* Reading and checking indices. Another thread may change them, or a grouping, after the check; so
 * each use reads its value once and tests it again. */
#ifndef TSV_CPU_INDICES_H
#define TSV_CPU_INDICES_H

#include "copy/bytes.h"

enum {
  INDEX_BATCH = 1024,
  INDEX_LINE = CACHE_LINE / sizeof(int64_t),
  MOST_ROWS_AHEAD = 16,
  /* Random access within this many bytes mostly stays in a core's own caches. */
  NEAR_BYTES = 1 << 20,
  /* What handling one index costs, as bytes moved. */
  INDEX_COST = 16,
};

/* Term `position` goes to slice `target`; nowhere if that is not below the axis's size. */
typedef struct entry {
  uint64_t target, position;
} entry;

/* A grouping is this, then the targets in the index's order, then the entries sorted by target.
 * The count's bits are inverted, unlike an accelerator's, so that each refuses the other's plans.
 */
typedef struct grouping_header {
  int64_t inverted_count, size;
} grouping_header;

typedef struct bounds {
  uint64_t size;
  uint64_t wrap; /* added to a negative index */
} bounds;

typedef struct indices {
  const char *values;
  int64_t step; /* in elements */
  int64_t count;
  bounds axis;
  int64_t lowest; /* that is legal */
  bool is_int64;
  const entry *sorted; /* from a grouping, which needs no check; else NULL */
} indices;

/* Fails for a grouping that was made for something else. */
tsv_status ISA(open_indices)(const tsv_call *call, const tsv_indices *given, indices *index);

/* Reports the first index that is out of range. */
tsv_status ISA(check_indices)(const tsv_call *call, const indices *index);

/* Raw values, as a dense int64 array; in `buffer` unless they already lie so. */
const int64_t *ISA(read_indices)(const indices *index, int64_t first, int64_t count,
                                 int64_t *buffer);

/* Whether an output runs along the indexed axis, where it has `length`, so that its slices are no
 * rows in memory. */
static inline bool is_innermost(const tsv_operand *out, int rank, const int64_t *shape,
                                int64_t length) {
  return shape[rank - 1] == 1 ||
         (length > 1 && abs64(stride(out, 0)) < abs64(stride(out, rank - 1)));
}

static inline int bit_length(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

ALWAYS_INLINE uint64_t read_once(const void *value) { return *(const volatile uint64_t *)value; }

/* Whether a raw value names a slice, and which. */
ALWAYS_INLINE bool find_target(const int64_t *raw, bounds axis, uint64_t *target) {
  *target = read_once(raw);
  if (__builtin_expect(*target < axis.size, 1)) return true;
  if ((int64_t)*target >= 0) return false;
  *target += axis.wrap;
  return *target < axis.size;
}

/* The slice, or the axis's size for none. */
ALWAYS_INLINE uint64_t target_or_size(const int64_t *raw, bounds axis) {
  uint64_t target;
  return find_target(raw, axis, &target) ? target : axis.size;
}

#endif
