/* Single elements of a group, and values of which each row has one. */
#ifndef TSV_CPU_SOFTMAX_ROW_H
#define TSV_CPU_SOFTMAX_ROW_H

#include "softmax/reduce.h"

ALWAYS_INLINE char *element_at(const group *rows, int k, int64_t row, int64_t column) {
  const operand *o = &rows->job->operands[k];
  return rows->start[k] + row * o->across_rows + column * o->along_row;
}

ALWAYS_INLINE real load_real(tsv_dtype dtype, const void *at) {
  return dtype == REAL_DTYPE ? *(const real *)at : (real)load_float(dtype, at);
}

ALWAYS_INLINE void store_real(tsv_dtype dtype, void *at, real value) {
  if (dtype == REAL_DTYPE)
    *(real *)at = value;
  else
    store_float(dtype, at, (float)value);
}

ALWAYS_INLINE bool is_left_out(const group *rows, int64_t row, int64_t column) {
  return rows->start[MASK] && *element_at(rows, MASK, row, column);
}

/* One number for each row, and `rest` in the lanes after them. */
ALWAYS_INLINE void read_rows(per_row *to, const real *from, int64_t step, int64_t rows, real rest) {
  to->lanes[vectors_for(rows) - 1] = splat(rest);
  for (int64_t row = 0; row < rows; row++)
    to->row[row] = *(const real *)((const char *)from + row * step);
}

ALWAYS_INLINE void fill_rows(per_row *to, int64_t rows, real value) {
  for (int64_t v = 0; v < vectors_for(rows); v++)
    to->lanes[v] = splat(value);
}

#endif
