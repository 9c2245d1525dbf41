/* log_softmax and its gradient, for one group of rows. */
#ifndef TSV_CPU_SOFTMAX_LOG_SOFTMAX_H
#define TSV_CPU_SOFTMAX_LOG_SOFTMAX_H

#include "softmax/map.h"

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

#endif
