/* A running sum and a count of terms for each target of one line along the indexed axis. */
#ifndef TSV_CPU_TALLY_H
#define TSV_CPU_TALLY_H

#include "index/add.h"

/* A cell is the open run's sum and then this, in two equal halves. */
typedef struct term_count {
  uint32_t open : 8; /* terms in the open run */
  uint32_t runs : 24;
} term_count;
_Static_assert(RUN == 1 << 8, "`open` wraps as a run fills");

typedef struct tally {
  char *cells;
  char *upper; /* UPPER_LEVELS sums a target */
  /* Takes each run as it fills, after the cell has counted it. */
  void (*take_run)(struct tally *state, int64_t target, const char *sum);
  const addition *job;
  bool skipped; /* whether an index named no target */
} tally;

ALWAYS_INLINE int64_t cell_bytes(tsv_dtype kind) { return sum_width(kind) == 8 ? 16 : 8; }

ALWAYS_INLINE char *cell_sum(char *cells, int64_t target, tsv_dtype kind) {
  return cells + target * cell_bytes(kind);
}

ALWAYS_INLINE term_count *cell_count(char *cells, int64_t target, tsv_dtype kind) {
  return (term_count *)(cell_sum(cells, target, kind) + cell_bytes(kind) / 2);
}

static inline int64_t tally_bytes(const addition *job) {
  const int64_t target_bytes = cell_bytes(job->kind) + UPPER_LEVELS * sum_width(job->kind);
  return round_up(job->plan->index.size * target_bytes, 2 * CACHE_LINE);
}

/* In tally_bytes of `room`, from the old values at `x`. Full runs are carried into `upper`. */
tally ISA(start_tally)(const addition *job, char *room, const char *x);

/* Adds the line's terms [begin, end). */
void ISA(tally_terms)(tally *state, const char *source, int64_t begin, int64_t end);

/* Counts the open run as full, hands it to take_run, and opens the next. */
void ISA(close_run)(tally *state, int64_t target);

/* Writes the line. */
void ISA(finish_tally)(const tally *state, const char *x, char *out);

#endif
