/* The regimes of index_add. All give the same bits.
 *
 * A term is one slice of the source, and its target is the slice of the output that its index
 * names. A run is up to 256 successive terms of one target, added from left to right; the runs'
 * sums are then added in the same way (see tsv_index_add_plan). A line is the elements along the
 * indexed axis at one position of the other axes. */
#ifndef TSV_CPU_INDEX_ADD_H
#define TSV_CPU_INDEX_ADD_H

#include "common/walk.h"
#include "index/rows.h"

enum { X, SOURCE, OUT, OPERANDS };

typedef struct addition {
  const tsv_index_add_plan *plan;
  indices index;
  tsv_dtype kind;
  scalar alpha;
  int width;
  char *base[OPERANDS];
  int64_t step[OPERANDS]; /* in bytes, along the indexed axis */
} addition;

/* Adds each term straight into the output, in the index's order, for any type but the 16-bit
 * floats. A target may get more than 256 floats only with `carries`, which sets each full run's sum
 * aside in scratch, and needs a plan of rank 2. */
void ISA(add_direct_elements)(const tsv_call *call, const addition *job);
tsv_status ISA(add_direct_rows)(const tsv_call *call, const addition *job, bool carries);

/* Keeps a running sum and a count for each element of the axis. For a single line, it checks the
 * indices itself. */
tsv_status ISA(add_accumulated_lines)(const tsv_call *call, const addition *job);
tsv_status ISA(add_accumulated_line)(const tsv_call *call, const addition *job);

/* Keeps a row of sums and a count for each target, and checks the indices itself. For a plan of
 * rank 2 whose rows of floats follow each other in the source, and have up to 64 bytes, or 128 if
 * the floats are 16-bit. */
tsv_status ISA(add_padded_rows)(const tsv_call *call, const addition *job);

/* Whether no index is negative, out of range, or less than the one before. `index` must not be
 * empty. */
bool ISA(are_plain_and_in_order)(const tsv_call *call, const indices *index);

/* For such indices, and a plan of rank 2 whose rows have no gaps in the source or the output. */
void ISA(add_in_order)(const tsv_call *call, const addition *job);

/* Sorts the terms by target, and sums each target's on its own. For any case. */
tsv_status ISA(add_grouped)(const tsv_call *call, const addition *job);

/* out = x, unless in place. */
void ISA(copy_base)(const tsv_call *call, const addition *job);

/* The axes after the indexed one, up to `end`. */
ALWAYS_INLINE walk walk_slice(const addition *job, int end) {
  const tsv_index_add_plan *plan = job->plan;
  const int64_t *const strides[] = {plan->x.strides, plan->source.strides, plan->out.strides};
  return walk_axes(plan->shape, 1, end, OPERANDS, strides);
}

ALWAYS_INLINE char *slice_start(const addition *job, const cursor *place, int operand) {
  return job->base[operand] + place->offset[operand] * job->width;
}

/* `columns` of the last axis, from `at` on. */
static inline term_rows source_rows(const addition *job, const char *at, int64_t columns) {
  const int64_t column_stride = columns > 1 ? stride(&job->plan->source, job->plan->rank - 1) : 1;
  return (term_rows){.at = at,
                     .count = job->index.count,
                     .step = job->step[SOURCE],
                     .columns = columns,
                     .column_step = column_stride * job->width,
                     .ahead =
                         min64(MOST_ROWS_AHEAD, 1 + 2 * PREFETCH_BYTES / (columns * job->width)),
                     .alpha = job->alpha,
                     .kind = job->kind};
}

/* The products [first, first + count) of one line, dense and in the adding type. */
static inline const char *read_products(const addition *job, const char *line, int64_t first,
                                        int64_t count, scalar *buffer) {
  const char *terms = line + first * job->step[SOURCE];
  if (job->step[SOURCE] == job->width && !is_half(job->kind) && !job->plan->alpha) return terms;
  ISA(widen_row)((char *)buffer, terms, job->step[SOURCE], count, job->kind);
  if (job->plan->alpha) ISA(scale_row)((char *)buffer, count, job->alpha, sum_kind(job->kind));
  return (const char *)buffer;
}

#endif
