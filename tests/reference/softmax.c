#include "row.h"

#include <stdlib.h>

void ref_log_softmax(const ref_tensor *x, const ref_tensor *mask, int axis, ref_result *out) {
  ref_tensor ranges = ref_add_ranges(out);
  ref_cursor to = ref_walk_rows(&ranges, &x->shape, axis);
  ref_row row = ref_open_rows(x, mask, axis);
  for (int64_t i = 0; i < row.rows; i++) {
    ref_read_row(&row);
    ref_stats stats = ref_row_stats(&row, 1);
    for (int64_t j = 0; j < row.length; j++)
      ref_put_range(&to, ref_log_prob(&row, &stats, j));
  }
  ref_close_rows(&row);
}

/* A promise bounds the sum. The probability is allowed the error that its logarithm may have. */
static ref_range gradient(double y, double y_grad, double sum, double sum_error, tsv_dtype dtype) {
  double epsilon = ref_epsilon(dtype), p = exp(y);
  double p_error = ref_underflow(dtype) + (p > 0 ? 16 * epsilon * (1 + fabs(y)) * p : 0);
  double error = p * sum_error + p_error * fabs(sum) + epsilon * fabs(y_grad);
  return ref_within(y_grad - p * sum, error + ref_underflow(dtype));
}

void ref_log_softmax_grad(const ref_tensor *y, const ref_tensor *y_grad, const ref_tensor *mask,
                          int axis, ref_result *x_grad) {
  ref_tensor ranges = ref_add_ranges(x_grad);
  ref_cursor to = ref_walk_rows(&ranges, &y->shape, axis);
  ref_row row = ref_open_rows(y, mask, axis), upstream = ref_open_rows(y_grad, NULL, axis);
  for (int64_t i = 0; i < row.rows; i++) {
    ref_read_row(&row);
    ref_read_row(&upstream);
    ref_sum sum = {0};
    for (int64_t j = 0; j < row.length; j++)
      if (!row.left_out[j]) ref_add(&sum, upstream.x[j]);
    double total = (double)ref_total(&sum), error = ref_sum_error(&sum, y->dtype);
    for (int64_t j = 0; j < row.length; j++)
      ref_put_range(&to, row.left_out[j] || y->shape.rank == 0
                             ? ref_exactly(0)
                             : gradient(row.x[j], upstream.x[j], total, error, y->dtype));
  }
  ref_close_rows(&row);
  ref_close_rows(&upstream);
}

/* `weight` times a probability, whose promised relative error is that of its logarithm. */
static ref_range weighted_probability(const ref_row *row, const ref_stats *stats, int64_t column,
                                      double weight) {
  if (row->left_out[column]) return ref_exactly(0);
  if (!isfinite(stats->max)) return ref_exactly(NAN);
  if (row->x[column] == -INFINITY) return ref_exactly(0 * weight);
  long double log_p = ((long double)row->x[column] - stats->max) - stats->log_sum;
  long double p = row->dtype == TSV_FLOAT64 ? expl(log_p) : exp((double)log_p);
  double error = (double)(16 * ref_epsilon(row->dtype) * (1 - log_p) * p) * fabs(weight);
  return ref_within(p * weight, error + ref_underflow(row->dtype) * fmax(1, fabs(weight)));
}

void ref_softmax(const ref_tensor *x, const ref_tensor *mask, int axis, ref_result *out) {
  ref_tensor ranges = ref_add_ranges(out);
  ref_cursor to = ref_walk_rows(&ranges, &x->shape, axis);
  ref_row row = ref_open_rows(x, mask, axis);
  for (int64_t i = 0; i < row.rows; i++) {
    ref_read_row(&row);
    ref_stats stats = ref_row_stats(&row, 1);
    for (int64_t j = 0; j < row.length; j++)
      ref_put_range(&to, weighted_probability(&row, &stats, j, 1));
  }
  ref_close_rows(&row);
}

void ref_softmax_grad(const ref_tensor *y, const ref_tensor *y_grad, const ref_tensor *mask,
                      int axis, ref_result *x_grad) {
  ref_tensor ranges = ref_add_ranges(x_grad);
  ref_cursor to = ref_walk_rows(&ranges, &y->shape, axis);
  ref_row row = ref_open_rows(y, mask, axis), upstream = ref_open_rows(y_grad, NULL, axis);
  const double epsilon = ref_epsilon(y->dtype), underflow = ref_underflow(y->dtype);
  for (int64_t i = 0; i < row.rows; i++) {
    ref_read_row(&row);
    ref_read_row(&upstream);
    ref_sum sum = {0};
    for (int64_t j = 0; j < row.length; j++)
      if (!row.left_out[j]) ref_add(&sum, row.x[j] * upstream.x[j]);
    long double total = ref_total(&sum);
    double sum_error = ref_sum_error(&sum, y->dtype) + (double)row.length * underflow;
    for (int64_t j = 0; j < row.length; j++) {
      long double value = row.x[j] * (upstream.x[j] - total);
      double error = fabs(row.x[j]) * sum_error + 2 * epsilon * fabs((double)value) + underflow;
      ref_put_range(&to, row.left_out[j] ? ref_exactly(0) : ref_within(value, error));
    }
  }
  ref_close_rows(&row);
  ref_close_rows(&upstream);
}

static ref_range logsumexp_of(const ref_row *row) {
  ref_stats stats = ref_row_stats(row, 1);
  if (stats.max == -INFINITY) return ref_exactly(-INFINITY);
  for (int64_t j = 0; j < row->length; j++)
    if (isnan(row->x[j])) return ref_exactly(NAN);
  if (isnan(stats.max)) return ref_exactly(INFINITY);
  long double y = stats.max + stats.log_sum;
  return ref_within(y, (double)(ref_epsilon(row->dtype) * (fabsl(y) + 16 * (1 + stats.log_sum))));
}

void ref_logsumexp(const ref_tensor *x, const ref_tensor *mask, int axis, ref_result *out) {
  ref_add_ranges(out);
  ref_row row = ref_open_rows(x, mask, axis);
  for (int64_t i = 0; i < row.rows; i++) {
    ref_read_row(&row);
    out->ranges[i] = logsumexp_of(&row);
  }
  ref_close_rows(&row);
}

void ref_logsumexp_grad(const ref_tensor *x, const ref_tensor *y_grad, const ref_tensor *mask,
                        int axis, ref_result *x_grad) {
  ref_tensor ranges = ref_add_ranges(x_grad);
  ref_cursor to = ref_walk_rows(&ranges, &x->shape, axis);
  ref_cursor weights = ref_walk(y_grad, &y_grad->shape);
  ref_row row = ref_open_rows(x, mask, axis);
  for (int64_t i = 0; i < row.rows; i++) {
    ref_read_row(&row);
    ref_stats stats = ref_row_stats(&row, 1);
    double weight = ref_next_float(&weights);
    for (int64_t j = 0; j < row.length; j++)
      ref_put_range(&to, stats.max == -INFINITY ? ref_exactly(0)
                                                : weighted_probability(&row, &stats, j, weight));
  }
  ref_close_rows(&row);
}
