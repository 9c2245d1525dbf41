/* Reducing each row of a group to a few numbers. Each block gives its own maximum and sum, and two
 * of those merge by rescaling to the larger maximum, as in the online softmax (Milakov and
 * Gimelshein, 2018). Blocks merge in a fixed binary tree, whichever threads reduced them. */
#ifndef TSV_CPU_SOFTMAX_REDUCE_H
#define TSV_CPU_SOFTMAX_REDUCE_H

#include "softmax/stage.h"

enum {
  GROUP_VECTORS = GROUP_BYTES / MATH_BYTES,
  GROUP_ROWS = GROUP_VECTORS * LANES,
  /* The side of the square of elements that is transposed within 16 bytes of a vector. */
  SQUARE = LANE_BYTES / REAL_BYTES,
};

/* One number for each row of a group, defined up to the end of the last vector in use. */
typedef union per_row {
  vreal lanes[GROUP_VECTORS];
  real row[GROUP_ROWS];
} per_row;

/* TOTAL and DOT leave `max` and `weighted` undefined. */
typedef struct summary {
  per_row max, sum, weighted;
} summary;

/* The same for some blocks of a group, wherever it is kept. */
typedef struct partial {
  vreal *max, *sum, *weighted;
} partial;

typedef struct reducer {
  const group *rows;
  reduction kind;
  const per_row *scale;   /* from SCALED_EXP_SUM on */
  const int64_t *skipped; /* optional: for each row, a column that is not summed, or -1 */
} reducer;

ALWAYS_INLINE upcoming next_line(const reducer *task, const tile *part, int64_t line) {
  const patch *x = &part->of[X];
  return (upcoming){x->at, part->ahead[X] + line * x->row_step,
                    task->rows->job->operands[X].width * LANES};
}

/* The next two take the rows of vector `v`, which lie one to a lane. They run in separate loops, so
 * that no exponential waits for its maximum. */
ALWAYS_INLINE void fold_across(reduction kind, const vreal *values, int64_t step, int64_t count,
                               partial out, int64_t v) {
  (has_exps(kind) ? out.max : out.sum)[v] = fold(values, step, count, has_exps(kind));
}

ALWAYS_INLINE void add_exps_across(reduction kind, const reducer *task, vreal *values, int64_t step,
                                   int64_t count, upcoming *next, partial out, int64_t v) {
  const vreal scale = is_scaled(kind) ? task->scale->lanes[v] : splat(1);
  const sums total = exp_sums(kind, values, step, count, shift_for(out.max[v]), scale, next);
  out.sum[v] = total.plain;
  out.weighted[v] = total.weighted;
}

/* Element j of LANES consecutive rows into columns[j]. Both go on to a multiple of SQUARE. */
ALWAYS_INLINE void transpose_rows(const real *rows, int64_t length, vreal *columns) {
  for (int64_t j = 0; j < length; j += SQUARE) {
    vbytes square[SQUARE];
    for (int k = 0; k < SQUARE; k++)
      square[k] = load_lanes((const char *)(rows + k * length + j), LANE_BYTES * length);
    for (int round = 1; round < SQUARE; round *= 2) {
      vbytes zipped[SQUARE];
      for (int k = 0; k < SQUARE / 2; k++) {
        zipped[2 * k] = zip_low(square[k], square[k + SQUARE / 2], REAL_BYTES);
        zipped[2 * k + 1] = zip_high(square[k], square[k + SQUARE / 2], REAL_BYTES);
      }
      for (int k = 0; k < SQUARE; k++)
        square[k] = zipped[k];
    }
    for (int k = 0; k < SQUARE; k++)
      columns[j + k] = (vreal)square[k];
  }
}

ALWAYS_INLINE void reduce_narrow(reduction kind, const reducer *task, const tile *part,
                                 vreal *staged, partial out) {
  const int64_t length = task->rows->job->length, vectors = vectors_for(task->rows->rows);
  for (int64_t v = vectors_for(part->size.columns); v < vectors * length; v++)
    staged[v] = splat(0);
  staged[vectors * length] = splat(0);
  vreal *columns = staged + vectors * length + 1; /* over the copies, which have been staged */
  for (int64_t v = 0; v < vectors; v++) {
    transpose_rows((const real *)(staged + v * length), length, columns + v * length);
    fold_across(kind, columns + v * length, 1, length, out, v);
  }
  upcoming next = next_line(task, part, 0);
  for (int64_t v = 0; has_exps(kind) && v < vectors; v++)
    add_exps_across(kind, task, columns + v * length, 1, length, &next, out, v);
}

ALWAYS_INLINE void reduce_columns(reduction kind, const reducer *task, const tile *part,
                                  vreal *staged, partial out) {
  const int64_t vectors = vectors_for(part->size.columns), length = part->size.rows;
  for (int64_t v = 0; v < vectors; v++)
    fold_across(kind, staged + v, vectors, length, out, v);
  /* A line that is not aligned ends in one more cache line than the loop below prefetches. */
  const bool ragged = ((uintptr_t)part->of[X].at | (uintptr_t)part->of[X].row_step) % CACHE_LINE;
  for (int64_t line = 0; has_exps(kind) && ragged && line < length; line++) {
    const upcoming next = next_line(task, part, line);
    prefetch(next.base, next.offset + vectors * next.step - 1);
  }
  for (int64_t v = 0; has_exps(kind) && v < vectors; v++) {
    /* The vectors within one cache line take turns at prefetching the lines of the tile. */
    upcoming next = next_line(task, part, v % (CACHE_LINE / MATH_BYTES));
    next.offset += v * next.step;
    next.step = part->of[X].row_step;
    add_exps_across(kind, task, staged + v, vectors, length, &next, out, v);
  }
}

ALWAYS_INLINE void reduce_rows(reduction kind, const reducer *task, const tile *part, vreal *staged,
                               partial out) {
  const int64_t rows = part->size.rows, vectors = vectors_for(part->size.columns);
  for (int64_t row = 0; has_exps(kind) && row < rows; row++) {
    upcoming next = next_line(task, part, row);
    const vreal scale = splat(is_scaled(kind) ? task->scale->row[row] : 1);
    const sums total = exp_sums(kind, staged + row * vectors, 1, vectors,
                                shift_for(splat(((real *)out.max)[row])), scale, &next);
    ((real *)out.sum)[row] = sum_lanes(total.plain);
    if (kind == WEIGHTED_EXP_SUM) ((real *)out.weighted)[row] = sum_lanes(total.weighted);
  }
}

ALWAYS_INLINE void reduce_staged(reduction kind, const reducer *task, const tile *part,
                                 vreal *staged, partial out) {
  switch (task->rows->job->regime) {
  case NARROW: reduce_narrow(kind, task, part, staged, out); break;
  case ROWS: reduce_rows(kind, task, part, staged, out); break;
  default: reduce_columns(kind, task, part, staged, out);
  }
}

/* Exponentials under 2e-38 become 0. So few of them cannot change a sum of 1e-30 by much, even if
 * the maximum that they are taken from is a skipped element. */
enum { MOST_BESIDE_A_SKIPPED_MAXIMUM = 1024 };

/* Puts -inf in the staged places that are not to be summed. */
static void skip_columns(const reducer *task, int64_t block, const tile *part, vreal *staged,
                         real *maxima) {
  const job *work = task->rows->job;
  const int64_t first = block * work->block_length, vectors = vectors_for(part->size.columns);
  const int64_t length = min64(work->block_length, work->length - first), line = vectors * LANES;
  const int64_t row_step = work->regime == NARROW ? length : work->regime == ROWS ? line : 1;
  const int64_t column_step = work->regime == COLUMNS ? line : 1;
  const bool renews_max = work->regime == ROWS && work->length > MOST_BESIDE_A_SKIPPED_MAXIMUM;
  for (int64_t row = 0, rows = task->rows->rows; row < rows; row++) {
    const int64_t column = task->skipped[row] - first;
    if (column < 0 || column >= length) continue;
    real *place = (real *)staged + row * row_step + column * column_step;
    const bool was_max = renews_max && !(*place < maxima[row]);
    *place = -INFINITY;
    if (was_max) maxima[row] = fold_lanes(fold(staged + row * vectors, 1, vectors, true), true);
  }
}

_Static_assert(2 * NARROW_TILE_BYTES + (1 + SQUARE) * MATH_BYTES <= BUFFER_BYTES,
               "a narrow tile fits beside its transpose");

/* Stages the tile at the start of a buffer of BUFFER_BYTES, each line in whole vectors. */
OUT_OF_LINE void reduce_tile(const reducer *task, int64_t block, vreal *staged,
                             const partial *results) {
  const partial out = *results; /* in registers, whatever is stored through it */
  const job *work = task->rows->job;
  const reduction kind = task->kind;
  char *buffer = (char *)staged + work->tile_bytes;
  tile part;
  cut_tile(&part, task->rows, block);
  if (kind != TOTAL) buffer = make_fit(work, &part, X, buffer);
  buffer = make_fit(work, &part, GRAD, buffer);
  make_fit(work, &part, MASK, buffer);
  if (work->regime == NARROW) part.size = flattened(part.size);
  const int64_t last = vectors_for(task->rows->rows) - 1;
  out.max[last] = out.sum[last] = out.weighted[last] = splat(0);
  stage(work, kind, &part, staged, (real *)(has_exps(kind) ? out.max : out.sum));
  if (task->skipped) skip_columns(task, block, &part, staged, (real *)out.max);
  switch (kind) {
  case EXP_SUM: reduce_staged(EXP_SUM, task, &part, staged, out); break;
  case KEPT_EXP_SUM: reduce_staged(KEPT_EXP_SUM, task, &part, staged, out); break;
  case SCALED_EXP_SUM: reduce_staged(SCALED_EXP_SUM, task, &part, staged, out); break;
  case WEIGHTED_EXP_SUM: reduce_staged(WEIGHTED_EXP_SUM, task, &part, staged, out); break;
  default: reduce_staged(TOTAL, task, &part, staged, out);
  }
}

/* Not inlined, so that its buffer and that of map_blocks are never on the stack together. */
OUT_OF_LINE void reduce_block(const reducer *task, int64_t block, const partial *out) {
  vreal buffer[BUFFER_BYTES / MATH_BYTES];
  reduce_tile(task, block, buffer, out);
}

/* The sums of vector `v` as they would be with a greater maximum. */
ALWAYS_INLINE sums rescale(partial of, int64_t v, vreal shift, vreal scale) {
  const vreal z = raise_to_underflow((of.max[v] - shift) * scale);
  const vreal factor = exp_in_range(z), sum = of.sum[v];
  return (sums){sum * factor, vfma(z, sum, of.weighted[v]) * factor};
}

static void merge(const reducer *task, partial into, partial other) {
  for (int64_t v = 0; v < vectors_for(task->rows->rows); v++) {
    if (!has_exps(task->kind)) {
      into.sum[v] += other.sum[v];
      continue;
    }
    const vreal max = vmax(into.max[v], other.max[v]);
    const vreal scale = is_scaled(task->kind) ? task->scale->lanes[v] : splat(1);
    const sums a = rescale(into, v, shift_for(max), scale);
    const sums b = rescale(other, v, shift_for(max), scale);
    into.max[v] = max;
    into.sum[v] = a.plain + b.plain;
    into.weighted[v] = a.weighted + b.weighted;
  }
}

/* An entry of the stack in which a piece keeps the results that are not merged yet. */
ALWAYS_INLINE partial pending_at(const reducer *task, int64_t span, int64_t level) {
  const job *work = task->rows->job;
  const int64_t bytes = work->number_bytes;
  char *at = task->rows->pending + span * work->pending_bytes + level * 3 * bytes;
  return (partial){(vreal *)at, (vreal *)(at + bytes), (vreal *)(at + 2 * bytes)};
}

/* Pairwise summation (see Higham, "The accuracy of floating point summation", 1993), which leaves
 * its result at level 0. A branch is merged as soon as it has a power of two of blocks, and what is
 * left at the end is merged from the right. */
static void reduce_blocks(const reducer *task, int64_t span, int64_t first, int64_t count) {
  int64_t levels = 0;
  for (int64_t done = 1; done <= count; done++) {
    const partial top = pending_at(task, span, levels++);
    reduce_block(task, first + done - 1, &top);
    const int64_t branches = done == count ? 1 : __builtin_popcountll((uint64_t)done);
    for (; levels > branches; levels--)
      merge(task, pending_at(task, span, levels - 2), pending_at(task, span, levels - 1));
  }
}

static void reduce_spans(int64_t begin, int64_t end, void *arg) {
  const reducer *task = arg;
  const job *work = task->rows->job;
  for (int64_t span = begin; span < end; span++) {
    const int64_t first = span * work->span_blocks;
    reduce_blocks(task, span, first, min64(work->span_blocks, work->blocks - first));
  }
}

/* The same tree as one thread's, with its result in the first span. */
static void reduce_across_threads(reducer *task) {
  const job *work = task->rows->job;
  const int64_t spans = ceil_div(work->blocks, work->span_blocks);
  tsv_cpu_parallel(work->sharing_call, spans, work->span_bytes, reduce_spans, task);
  for (int64_t gap = 1; gap < spans; gap *= 2)
    for (int64_t span = 0; span + gap < spans; span += 2 * gap)
      merge(task, pending_at(task, span, 0), pending_at(task, span + gap, 0));
}

static inline void reduce(reducer task, summary *out) {
  const group *rows = task.rows;
  const job *work = rows->job;
  if (work->blocks == 1) {
    reduce_block(&task, 0, &(partial){out->max.lanes, out->sum.lanes, out->weighted.lanes});
    return;
  }
  if (work->sharing_call)
    reduce_across_threads(&task);
  else
    reduce_blocks(&task, 0, 0, work->blocks);
  const partial whole = pending_at(&task, 0, 0);
  for (int64_t v = 0; v < vectors_for(rows->rows); v++) {
    out->sum.lanes[v] = whole.sum[v];
    if (!has_exps(task.kind)) continue;
    out->max.lanes[v] = whole.max[v];
    out->weighted.lanes[v] = whole.weighted[v];
  }
}

#endif
