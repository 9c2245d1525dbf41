/* Arithmetic on rows, for any kind. Sums are dense; steps are in bytes. */
#ifndef TSV_CPU_INDEX_ROWS_H
#define TSV_CPU_INDEX_ROWS_H

#include "index/arithmetic.h"
#include "index/indices.h"

/* Some columns of every slice of index_add's source. */
typedef struct term_rows {
  const char *at;
  int64_t count, step;
  int64_t columns, column_step;
  scalar alpha;
  tsv_dtype kind;
} term_rows;

/* Adds each of `count` entries' rows to the sums at its target times `target_step`, which is 0
 * unless the targets are known to be in range. The rows of up to `known` entries are prefetched. */
void ISA(add_rows)(char *sums, int64_t target_step, const term_rows *terms, const entry *entries,
                   int64_t count, int64_t known);

void ISA(widen_row)(char *sums, const char *terms, int64_t step, int64_t count, tsv_dtype kind);

/* Both in place, on dense rows. */
void ISA(narrow_row)(char *sums, int64_t count, tsv_dtype kind);
void ISA(scale_row)(char *terms, int64_t count, scalar alpha, tsv_dtype kind);

#endif
