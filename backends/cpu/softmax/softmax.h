/* log_softmax, softmax, logsumexp and their gradients, for one group of rows. */
#ifndef TSV_CPU_SOFTMAX_SOFTMAX_H
#define TSV_CPU_SOFTMAX_SOFTMAX_H

#include "softmax/map.h"
#include "softmax/row.h"

static void log_softmax(const group *rows) {
  summary of;
  reduce(rows, EXP_SUM, NULL, &of);
  for (int64_t v = 0; v < vectors_for(rows->rows); v++)
    of.sum.lanes[v] = vlog(of.sum.lanes[v]);
  map(&(mapper){rows, SHIFTED, {&of.max, &of.sum}});
}

static void log_softmax_grad(const group *rows) {
  summary of;
  reduce(rows, TOTAL, NULL, &of);
  for (int64_t v = 0; v < vectors_for(rows->rows); v++)
    of.sum.lanes[v] = -of.sum.lanes[v];
  map(&(mapper){rows, GRAD_PLUS_EXP, {&of.sum}});
}

static void softmax(const group *rows) {
  summary of;
  per_row ones;
  reduce(rows, EXP_SUM, NULL, &of);
  for (int64_t v = 0; v < vectors_for(rows->rows); v++)
    of.sum.lanes[v] = 1 / of.sum.lanes[v];
  fill_rows(&ones, rows->rows, 1);
  map(&(mapper){rows, EXP_TIMES, {&of.max, &of.sum, &ones}});
}

static void softmax_grad(const group *rows) {
  summary of;
  reduce(rows, DOT, NULL, &of);
  map(&(mapper){rows, X_TIMES_GRAD, {&of.sum}});
}

static bool holds_nan(const group *rows, int64_t row) {
  for (int64_t column = 0; column < rows->job->length; column++)
    if (!is_left_out(rows, row, column) &&
        isnan(load_real(rows->job->dtype, element_at(rows, X, row, column))))
      return true;
  return false;
}

/* +inf makes the sum NaN, just as NaN does, so such a row is read again to tell the two apart. */
static void logsumexp(const group *rows) {
  summary of;
  reduce(rows, EXP_SUM, NULL, &of);
  for (int64_t v = 0; v < vectors_for(rows->rows); v++)
    of.sum.lanes[v] = of.max.lanes[v] + vlog(vmax(splat(1), of.sum.lanes[v]));
  for (int64_t row = 0; row < rows->rows; row++) {
    const bool infinite = of.max.row[row] == INFINITY && !holds_nan(rows, row);
    *(real *)element_at(rows, OUT, row, 0) = infinite ? INFINITY : of.sum.row[row];
  }
}

static void logsumexp_grad(const group *rows) {
  summary of;
  per_row upstream, ones;
  reduce(rows, EXP_SUM, NULL, &of);
  read_rows(&upstream, (const real *)rows->start[GRAD], rows->job->operands[GRAD].across_rows,
            rows->rows, 0);
  for (int64_t v = 0; v < vectors_for(rows->rows); v++) {
    const vmask has_no_terms = (vmask)(of.sum.lanes[v] == 0);
    of.sum.lanes[v] = vselect(has_no_terms, splat(0), upstream.lanes[v] / of.sum.lanes[v]);
    of.max.lanes[v] = shift_for(of.max.lanes[v]);
  }
  fill_rows(&ones, rows->rows, 1);
  map(&(mapper){rows, EXP_TIMES, {&of.max, &of.sum, &ones}});
}

#endif
