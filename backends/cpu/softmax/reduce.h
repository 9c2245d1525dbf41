/* Reducing each row of a group to a few numbers. Blocks are merged in a binary tree, whichever
 * threads reduced them. */
#ifndef TSV_CPU_SOFTMAX_REDUCE_H
#define TSV_CPU_SOFTMAX_REDUCE_H

#include "softmax/stage.h"

enum {
  NARROW_VECTORS = NARROW_TILE_BYTES / MATH_BYTES,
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

/* TOTAL leaves `max` and `weighted` undefined. */
typedef struct summary {
  per_row max, sum, weighted;
} summary;

typedef struct reducer {
  const group *rows;
  reduction kind;
  const per_row *scale; /* from SCALED_EXP_SUM on */
} reducer;

ALWAYS_INLINE upcoming next_line(const reducer *task, const tile *part, int64_t line) {
  const patch *x = &part->of[X];
  return (upcoming){x->at, part->ahead[X] + line * x->row_step,
                    task->rows->job->operands[X].width * LANES};
}

/* The next two take the rows of vector `v`, which lie one to a lane. They run in separate loops, so
 * that no exponential waits for its maximum. */
ALWAYS_INLINE void fold_across(reduction kind, const vreal *values, int64_t step, int64_t count,
                               summary *out, int64_t v) {
  (kind == TOTAL ? &out->sum : &out->max)->lanes[v] = fold(values, step, count, kind != TOTAL);
}

ALWAYS_INLINE void add_exps_across(reduction kind, const reducer *task, const vreal *values,
                                   int64_t step, int64_t count, upcoming *next, summary *out,
                                   int64_t v) {
  const vreal scale = kind == EXP_SUM ? splat(1) : task->scale->lanes[v];
  const sums total = exp_sums(kind, values, step, count, shift_for(out->max.lanes[v]), scale, next);
  out->sum.lanes[v] = total.plain;
  out->weighted.lanes[v] = total.weighted;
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
                                 vreal *staged, summary *out) {
  const int64_t length = task->rows->job->length, vectors = vectors_for(task->rows->rows);
  for (int64_t v = vectors_for(part->size.columns); v < vectors * length; v++)
    staged[v] = splat(0);
  staged[vectors * length] = splat(0);
  vreal columns[NARROW_VECTORS + SQUARE];
  for (int64_t v = 0; v < vectors; v++) {
    transpose_rows((const real *)(staged + v * length), length, columns + v * length);
    fold_across(kind, columns + v * length, 1, length, out, v);
  }
  upcoming next = next_line(task, part, 0);
  for (int64_t v = 0; kind != TOTAL && v < vectors; v++)
    add_exps_across(kind, task, columns + v * length, 1, length, &next, out, v);
}

ALWAYS_INLINE void reduce_columns(reduction kind, const reducer *task, const tile *part,
                                  const vreal *staged, summary *out) {
  const int64_t vectors = vectors_for(part->size.columns), length = part->size.rows;
  for (int64_t v = 0; v < vectors; v++)
    fold_across(kind, staged + v, vectors, length, out, v);
  for (int64_t v = 0; kind != TOTAL && v < vectors; v++) {
    /* The vectors within one cache line take turns at prefetching the lines of the tile. */
    upcoming next = next_line(task, part, v % (CACHE_LINE / MATH_BYTES));
    next.offset += v * next.step;
    next.step = part->of[X].row_step;
    add_exps_across(kind, task, staged + v, vectors, length, &next, out, v);
  }
}

ALWAYS_INLINE void reduce_rows(reduction kind, const reducer *task, const tile *part,
                               const vreal *staged, summary *out) {
  const int64_t rows = part->size.rows, vectors = vectors_for(part->size.columns);
  for (int64_t row = 0; kind != TOTAL && row < rows; row++) {
    upcoming next = next_line(task, part, row);
    const vreal scale = splat(kind == EXP_SUM ? 1 : task->scale->row[row]);
    const sums total = exp_sums(kind, staged + row * vectors, 1, vectors,
                                shift_for(splat(out->max.row[row])), scale, &next);
    out->sum.row[row] = sum_lanes(total.plain);
    if (kind == WEIGHTED_EXP_SUM) out->weighted.row[row] = sum_lanes(total.weighted);
  }
}

ALWAYS_INLINE void reduce_staged(reduction kind, const reducer *task, const tile *part,
                                 vreal *staged, summary *out) {
  switch (task->rows->job->regime) {
  case NARROW: reduce_narrow(kind, task, part, staged, out); break;
  case ROWS: reduce_rows(kind, task, part, staged, out); break;
  default: reduce_columns(kind, task, part, staged, out);
  }
}

/* Not inlined, to keep its buffers out of the recursion's frames. */
__attribute__((noinline)) static void reduce_block(const reducer *task, int64_t block,
                                                   summary *out) {
  const job *work = task->rows->job;
  vreal staged[TILE_BYTES / MATH_BYTES], dense[TILE_BYTES / MATH_BYTES];
  char dense_mask[TILE_BYTES / REAL_BYTES];
  const int input = task->kind == TOTAL ? GRAD : X;
  tile part;
  cut_tile(&part, task->rows, block);
  make_fit(work, &part, input, dense);
  make_fit(work, &part, MASK, dense_mask);
  if (work->regime == NARROW) part.size = flattened(part.size);
  const int64_t last = vectors_for(task->rows->rows) - 1;
  out->max.lanes[last] = out->sum.lanes[last] = out->weighted.lanes[last] = splat(0);
  stage(work, &part, input, staged, input == GRAD ? out->sum.row : out->max.row);
  switch (task->kind) {
  case TOTAL: reduce_staged(TOTAL, task, &part, staged, out); break;
  case EXP_SUM: reduce_staged(EXP_SUM, task, &part, staged, out); break;
  case SCALED_EXP_SUM: reduce_staged(SCALED_EXP_SUM, task, &part, staged, out); break;
  default: reduce_staged(WEIGHTED_EXP_SUM, task, &part, staged, out);
  }
}

/* The sums of vector `v` as they would be with a greater maximum. */
ALWAYS_INLINE sums rescale(const summary *of, int64_t v, vreal shift, vreal scale) {
  const vreal z = raise_to_underflow((of->max.lanes[v] - shift) * scale);
  const vreal factor = exp_in_range(z), sum = of->sum.lanes[v];
  return (sums){sum * factor, vfma(z, sum, of->weighted.lanes[v]) * factor};
}

static void merge(const reducer *task, summary *into, const summary *other) {
  for (int64_t v = 0; v < vectors_for(task->rows->rows); v++) {
    if (task->kind == TOTAL) {
      into->sum.lanes[v] += other->sum.lanes[v];
      continue;
    }
    const vreal max = vmax(into->max.lanes[v], other->max.lanes[v]);
    const vreal scale = task->kind == EXP_SUM ? splat(1) : task->scale->lanes[v];
    const sums a = rescale(into, v, shift_for(max), scale);
    const sums b = rescale(other, v, shift_for(max), scale);
    into->max.lanes[v] = max;
    into->sum.lanes[v] = a.plain + b.plain;
    into->weighted.lanes[v] = a.weighted + b.weighted;
  }
}

/* The left branch has the greatest power of two of leaves that leaves some for the right. Leaves
 * are blocks, or `spans` that were reduced before. */
static void reduce_tree(const reducer *task, const summary *spans, int64_t first, int64_t count,
                        summary *out) {
  if (count > 1) {
    const int64_t left = (int64_t)1 << (63 - __builtin_clzll((uint64_t)count - 1));
    summary right;
    reduce_tree(task, spans, first, left, out);
    reduce_tree(task, spans, first + left, count - left, &right);
    merge(task, out, &right);
  } else if (spans) {
    *out = spans[first];
  } else {
    reduce_block(task, first, out);
  }
}

static void reduce_spans(int64_t begin, int64_t end, void *arg) {
  const reducer *task = arg;
  const job *work = task->rows->job;
  summary *spans = work->span_results;
  for (int64_t span = begin; span < end; span++) {
    const int64_t first = span * work->span_blocks;
    reduce_tree(task, NULL, first, min64(work->span_blocks, work->blocks - first), &spans[span]);
  }
}

/* TOTAL reduces the upstream gradient, and the others `x`. */
static void reduce(const group *rows, reduction kind, const per_row *scale, summary *out) {
  const job *work = rows->job;
  reducer task = {rows, kind, scale};
  if (work->team) {
    const int64_t spans = ceil_div(work->blocks, work->span_blocks);
    tsv_cpu_parallel(work->team, spans, work->span_bytes, reduce_spans, &task);
    reduce_tree(&task, work->span_results, 0, spans, out);
  } else {
    reduce_tree(&task, NULL, 0, work->blocks, out);
  }
}

#endif
