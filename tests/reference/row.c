#include "row.h"

#include <stdlib.h>

ref_row ref_open_rows(const ref_tensor *x, const ref_tensor *mask, int axis) {
  ref_shape others = ref_without_axis(x->shape, axis);
  int64_t length = x->shape.rank > 0 ? x->shape.extents[axis] : 1;
  return (ref_row){.rows = ref_count(&others),
                   .length = length,
                   .dtype = x->dtype,
                   .x = ref_allocate(length, sizeof(double)),
                   .left_out = ref_allocate(length, sizeof(bool)),
                   .elements = ref_walk_rows(x, &x->shape, axis),
                   .truths = ref_walk_rows(mask, &x->shape, axis)};
}

void ref_read_row(ref_row *row) {
  for (int64_t j = 0; j < row->length; j++) {
    const double choices[] = {ref_next_float(&row->elements), -INFINITY};
    row->left_out[j] = ref_next_truth(&row->truths);
    row->x[j] = choices[row->left_out[j]];
  }
}

void ref_close_rows(ref_row *row) {
  free(row->x);
  free(row->left_out);
}

static double row_max(const ref_row *row) {
  double max = -INFINITY;
  for (int64_t j = 0; j < row->length; j++) {
    if (isnan(row->x[j]) || row->x[j] == INFINITY) return NAN;
    if (row->x[j] > max) max = row->x[j];
  }
  return max;
}

static long double precise_z(const ref_stats *stats, double x) {
  return ((long double)x - stats->max) / stats->temperature;
}

ref_stats ref_row_stats(const ref_row *row, double temperature) {
  ref_stats stats = {.temperature = temperature, .max = row_max(row), .log_sum = NAN};
  if (!isfinite(stats.max)) return stats;
  for (int64_t j = 0; j < row->length; j++) {
    double z = (row->x[j] - stats.max) / temperature;
    if (z < -750) continue; /* its exponential is zero even in a double */
    double term = row->dtype == TSV_FLOAT64 ? (double)expl(precise_z(&stats, row->x[j])) : exp(z);
    ref_add(&stats.sum, term);
    ref_add(&stats.weighted, z * term);
    stats.second += z * z * term;
  }
  stats.log_sum = logl(ref_total(&stats.sum));
  return stats;
}

ref_range ref_log_prob(const ref_row *row, const ref_stats *stats, int64_t column) {
  if (row->left_out[column]) return ref_exactly(-INFINITY);
  if (!isfinite(stats->max)) return ref_exactly(NAN);
  if (row->x[column] == -INFINITY) return ref_exactly(-INFINITY);
  return ref_log_prob_range(precise_z(stats, row->x[column]) - stats->log_sum, row->dtype);
}
