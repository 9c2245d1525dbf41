#include "row.h"

enum { NO_COLUMN = -1 };

/* A row of logits with its target and temperature. */
typedef struct scored_row {
  ref_row logits;
  bool ignored;
  int64_t column; /* NO_COLUMN for a target that is absent, bad or in another shard */
  double temperature;
  ref_shape shape; /* of all rows */
  ref_cursor targets, temperatures;
} scored_row;

static scored_row open_rows(const ref_scoring *scoring) {
  int axis = scoring->logits->shape.rank - 1;
  ref_shape shape = ref_without_axis(scoring->logits->shape, axis);
  return (scored_row){.logits = ref_open_rows(scoring->logits, scoring->mask, axis),
                      .column = NO_COLUMN,
                      .temperature = 1,
                      .shape = shape,
                      .targets = ref_walk(scoring->target, &shape),
                      .temperatures = ref_walk(scoring->temperature, &shape)};
}

static void read_row(const ref_scoring *scoring, scored_row *row) {
  ref_read_row(&row->logits);
  if (scoring->temperature)
    row->temperature =
        ref_round(ref_next_float(&row->temperatures), ref_computing_type(row->logits.dtype));
  if (!scoring->target) return;
  int64_t target = ref_next_integer(&row->targets);
  int64_t start = scoring->vocab_start ? *scoring->vocab_start : 0;
  row->ignored = scoring->ignore_index && target == *scoring->ignore_index;
  row->column = target >= start && target - start < row->logits.length ? target - start : NO_COLUMN;
}

/* The promised bound on the sum, and the error of its terms. */
static double weighted_error(const ref_row *row, const ref_stats *stats) {
  double underflow = ref_underflow(row->dtype);
  return ref_sum_error(&stats->weighted, row->dtype) + 4 * ref_epsilon(row->dtype) * stats->second +
         (double)row->length * underflow * -log(underflow);
}

static ref_range entropy_of(const ref_row *row, const ref_stats *stats) {
  if (!memchr(row->left_out, false, (size_t)row->length)) return ref_exactly(0);
  if (!isfinite(stats->max)) return ref_exactly(NAN);
  long double sum = ref_total(&stats->sum);
  long double entropy = stats->log_sum - ref_total(&stats->weighted) / sum;
  double error = 16 * ref_epsilon(row->dtype) * (1 + (double)entropy);
  return ref_within(entropy, error + weighted_error(row, stats) / (double)sum);
}

static void put_stats(ref_range out[3], const ref_row *row, const ref_stats *stats, bool entropy) {
  out[0] = ref_exactly(stats->max);
  out[1] = ref_within(ref_total(&stats->sum), ref_sum_error(&stats->sum, row->dtype));
  out[2] = ref_within(ref_total(&stats->weighted), weighted_error(row, stats));
  if (stats->max == -INFINITY) out[2] = ref_exactly(0);
  if (isnan(stats->max)) {
    out[0] = REF_UNSPECIFIED;
    out[1] = out[2] = ref_exactly(NAN);
  }
  if (!entropy) out[2] = ref_exactly(NAN);
}

void ref_target_log_prob(const ref_scoring *scoring, ref_result *log_prob, ref_result *entropy,
                         ref_result *stats) {
  if (log_prob) ref_add_ranges(log_prob);
  if (entropy) ref_add_ranges(entropy);
  if (stats) ref_add_ranges(stats);
  scored_row row = open_rows(scoring);
  const ref_row *logits = &row.logits;
  for (int64_t i = 0; i < logits->rows; i++) {
    read_row(scoring, &row);
    ref_stats found =
        row.ignored ? (ref_stats){.max = -INFINITY} : ref_row_stats(logits, row.temperature);
    if (log_prob)
      log_prob->ranges[i] = row.ignored               ? ref_exactly(0)
                            : row.column == NO_COLUMN ? ref_exactly(NAN)
                                                      : ref_log_prob(logits, &found, row.column);
    if (entropy) entropy->ranges[i] = row.ignored ? ref_exactly(0) : entropy_of(logits, &found);
    if (stats) put_stats(&stats->ranges[3 * i], logits, &found, entropy != NULL);
  }
  ref_close_rows(&row.logits);
}

/* What a row's gradient needs besides the logits. */
typedef struct upstream {
  bool bad_target;
  double log_prob_grad, entropy_grad;
  double max, sum, log_sum;
  double mean; /* of z, under the softmax */
} upstream;

/* With p = softmax(z), a log-probability has the derivative [j is the target] - p[j] by z[j], and
 * the entropy has -p[j] * (z[j] - mean). p is allowed the error that its logarithm may have.
 *
 * The stats need not be those of these logits, but a finite maximum adds 1 to any real sum. */
static ref_range gradient(const scored_row *row, const upstream *from, int64_t j) {
  if (row->ignored || row->logits.left_out[j]) return ref_exactly(0);
  if (from->bad_target) return ref_exactly(NAN);
  if (!isfinite(from->max) || isnan(from->sum))
    return from->log_prob_grad != 0 ? ref_exactly(NAN) : REF_UNSPECIFIED;
  if (from->sum < 0.5) return REF_UNSPECIFIED;

  double epsilon = ref_epsilon(row->logits.dtype), underflow = ref_underflow(row->logits.dtype);
  double z = (row->logits.x[j] - from->max) / row->temperature;
  double value = j == row->column ? from->log_prob_grad : 0;
  double error = 4 * epsilon * fabs(value);
  if (z > -750 || isnan(z)) {
    double p = exp(z) / from->sum, surprise = 1 + fabs(from->log_sum) + fabs(z);
    value -= p * (from->log_prob_grad + from->entropy_grad * (z - from->mean));
    double weight =
        fabs(from->log_prob_grad) + fabs(from->entropy_grad) * (surprise + fabs(from->mean));
    error += (16 * epsilon * surprise * p + underflow) * weight + underflow;
  }
  return ref_within(value / row->temperature, error / row->temperature);
}

void ref_target_log_prob_grad(const ref_scoring *scoring, const ref_tensor *log_prob_grad,
                              const ref_tensor *entropy_grad, const ref_tensor *stats,
                              ref_result *logits_grad) {
  ref_add_ranges(logits_grad);
  ref_range *out = logits_grad->ranges;
  scored_row row = open_rows(scoring);
  ref_cursor log_prob_grads = ref_walk(log_prob_grad, &row.shape);
  ref_cursor entropy_grads = ref_walk(entropy_grad, &row.shape);
  ref_cursor saved = ref_walk(stats, &stats->shape);
  for (int64_t i = 0; i < row.logits.rows; i++) {
    read_row(scoring, &row);
    upstream from = {.log_prob_grad = ref_next_float(&log_prob_grads),
                     .entropy_grad = ref_next_float(&entropy_grads)};
    from.max = ref_next_float(&saved);
    from.sum = ref_next_float(&saved);
    from.log_sum = log(from.sum);
    double weighted = ref_next_float(&saved);
    from.mean = entropy_grad ? weighted / from.sum : 0;
    from.bad_target = scoring->target && row.column == NO_COLUMN && !scoring->vocab_start;
    if (row.column != NO_COLUMN && row.logits.left_out[row.column]) from.log_prob_grad = 0;
    for (int64_t j = 0; j < row.logits.length; j++)
      *out++ = gradient(&row, &from, j);
  }
  ref_close_rows(&row.logits);
}
