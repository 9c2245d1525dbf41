/* target_log_prob and its gradient, for one group of rows. */
#ifndef TSV_CPU_SOFTMAX_LOG_PROB_H
#define TSV_CPU_SOFTMAX_LOG_PROB_H

#include "softmax/map.h"
#include "softmax/targets.h"

/* The per-row operands of a group. */
typedef struct row_operands {
  entries target, temperature, log_prob, entropy, stats;
  int64_t stats_step; /* between a row's three, in elements */
} row_operands;

typedef void (*run_visitor)(const group *run, const row_operands *of, int64_t first);

ALWAYS_INLINE real *real_at(entries of, int64_t row) { return entry(of, row); }

ALWAYS_INLINE char *element_at(const group *rows, int k, int64_t row, int64_t column) {
  const operand *o = &rows->job->operands[k];
  return rows->start[k] + row * o->across_rows + column * o->along_row;
}

ALWAYS_INLINE real logit_at(const group *rows, int64_t row, int64_t column) {
  const void *x = element_at(rows, X, row, column);
  return REAL_BITS == 64 ? *(const real *)x : (real)load_float(rows->job->dtype, x);
}

ALWAYS_INLINE bool is_left_out(const group *rows, int64_t row, int64_t column) {
  return rows->start[MASK] && *element_at(rows, MASK, row, column);
}

static bool is_all_left_out(const group *rows, int64_t row) {
  for (int64_t column = 0; column < rows->job->length; column++)
    if (!is_left_out(rows, row, column)) return false;
  return true;
}

/* Cuts a group into runs of rows to read and runs to skip: ignored rows, or empty ones. */
static void visit_runs(const group *rows, run_visitor read, run_visitor skip) {
  const job *work = rows->job;
  const tsv_log_prob_plan *plan = work->plan;
  const row_operands of = {targets_from(plan, rows->number),
                           entries_from(plan, &plan->temperature, REAL_BYTES, rows->number),
                           entries_from(plan, &plan->log_prob, REAL_BYTES, rows->number),
                           entries_from(plan, &plan->entropy, REAL_BYTES, rows->number),
                           entries_from(plan, &plan->stats, REAL_BYTES, rows->number),
                           stride(&plan->stats, 0)};
  if (!work->length || !of.target.start || !plan->ignore_index) {
    (work->length ? read : skip)(rows, &of, 0);
    return;
  }
  for (int64_t first = 0, end; first < rows->rows; first = end) {
    const bool ignored = is_ignored(plan, target_of(plan, of.target, first));
    end = first + 1; /* whatever another thread has made of that target by now */
    while (end < rows->rows && is_ignored(plan, target_of(plan, of.target, end)) == ignored)
      end++;
    group run = {.job = work, .number = rows->number + first, .rows = end - first};
    for (int k = 0; k < OPERANDS; k++)
      if (rows->start[k]) run.start[k] = element_at(rows, k, first, 0);
    (ignored ? skip : read)(&run, &of, first);
  }
}

/* 1 / temperature, kept finite. Returns whether any is other than 1. */
static bool find_scales(const row_operands *of, int64_t first, int64_t rows, per_row *scale) {
  const int64_t vectors = vectors_for(rows);
  for (int64_t v = 0; v < vectors; v++)
    scale->lanes[v] = splat(1);
  if (!of->temperature.start) return false;
  if (!of->temperature.step && *real_at(of->temperature, 0) == 1) return false;
  for (int64_t row = 0; row < rows; row++)
    scale->row[row] = *real_at(of->temperature, first + row);
  for (int64_t v = 0; v < vectors; v++)
    scale->lanes[v] = vmin(splat(REAL_MAX), 1 / scale->lanes[v]);
  return true;
}

ALWAYS_INLINE void put_stats(const row_operands *of, int64_t row, real max, real sum,
                             real weighted) {
  real *stats = real_at(of->stats, row);
  stats[0] = max;
  stats[of->stats_step] = sum;
  stats[2 * of->stats_step] = of->entropy.start ? weighted : NAN;
}

static void put_skipped(const group *run, const row_operands *of, int64_t first) {
  for (int64_t row = first; row < first + run->rows; row++) {
    if (of->log_prob.start) *real_at(of->log_prob, row) = 0;
    if (of->entropy.start) *real_at(of->entropy, row) = 0;
    if (of->stats.start) put_stats(of, row, -INFINITY, 0, 0);
  }
}

static void put_log_probs(const group *run, const row_operands *of, int64_t first) {
  per_row scale, log_sum;
  summary found;
  const bool scaled = find_scales(of, first, run->rows, &scale);
  reduce(run,
         of->entropy.start ? WEIGHTED_EXP_SUM
         : scaled          ? SCALED_EXP_SUM
                           : EXP_SUM,
         &scale, &found);
  for (int64_t v = 0; v < vectors_for(run->rows); v++)
    log_sum.lanes[v] = vlog(found.sum.lanes[v]);

  for (int64_t row = 0; row < run->rows; row++) {
    const real max = found.max.row[row], sum = found.sum.row[row];
    const real weighted = found.weighted.row[row];
    if (of->log_prob.start) {
      /* Checked before, but another thread may have changed it since. */
      const int64_t column =
          min64(max64(target_of(run->job->plan, of->target, first + row), 0), run->job->length - 1);
      real z = logit_at(run, row, column) - max;
      if (scaled) z /= *real_at(of->temperature, first + row);
      *real_at(of->log_prob, first + row) =
          is_left_out(run, row, column) ? -INFINITY : z - log_sum.row[row];
    }
    if (of->entropy.start)
      *real_at(of->entropy, first + row) =
          sum == 0 && is_all_left_out(run, row) ? 0 : log_sum.row[row] - weighted / sum;
    if (of->stats.start) put_stats(of, first + row, max, sum, weighted);
  }
}

static void target_log_prob(const group *rows) { visit_runs(rows, put_log_probs, put_skipped); }

static void put_zero_grads(const group *run, const row_operands *of, int64_t first) {
  (void)of, (void)first;
  const job *work = run->job;
  real zero = 0;
  const patch zeros = {.at = (char *)&zero};
  for (int64_t block = 0; block < work->blocks; block++) {
    tile part;
    cut_tile(&part, run, block);
    ISA(copy_patch)(&part.of[OUT], &zeros, part.size, work->operands[OUT].width, work->stream);
  }
}

/* The column that a row's log_prob_grad flows into, or -1. */
ALWAYS_INLINE int64_t graded_column(const group *run, const row_operands *of, int64_t first,
                                    int64_t row) {
  if (!of->log_prob.start) return -1;
  const tsv_log_prob_plan *plan = run->job->plan;
  int64_t column;
  const bool far = __builtin_sub_overflow(target_of(plan, of->target, first + row),
                                          plan->vocab_start ? *plan->vocab_start : 0, &column);
  return far || column < 0 || column >= run->job->length ? -1 : column;
}

/* With g and h the upstream gradients and p = exp(z) / sum, a logit's gradient is
 *
 *     scale * (g * (is_target - p) - h * p * (z - weighted / sum)).
 *
 * The map writes all but the first term. Targets are worked out before it, as it may overwrite the
 * logits, and are stored after it. */
static void put_logit_grads(const group *run, const row_operands *of, int64_t first) {
  per_row max, constant, scale, slope, at_target, upstream;
  int64_t columns[GROUP_ROWS];
  const int64_t last = vectors_for(run->rows) - 1;
  max.lanes[last] = constant.lanes[last] = slope.lanes[last] = splat(0);
  at_target.lanes[last] = upstream.lanes[last] = splat(0);
  find_scales(of, first, run->rows, &scale);
  for (int64_t row = 0; row < run->rows; row++) {
    real g = of->log_prob.start ? *real_at(of->log_prob, first + row) : 0;
    columns[row] = graded_column(run, of, first, row);
    if (columns[row] >= 0 && is_left_out(run, row, columns[row])) columns[row] = -1, g = 0;
    const real *stats = real_at(of->stats, first + row);
    const real sum = stats[of->stats_step], per_sum = scale.row[row] / sum;
    const real h = of->entropy.start ? *real_at(of->entropy, first + row) : 0;
    const real mean_z = of->entropy.start ? stats[2 * of->stats_step] / sum : 0;
    max.row[row] = stats[0];
    constant.row[row] = (h * mean_z - g) * per_sum;
    slope.row[row] = -h * per_sum;
    upstream.row[row] = g * scale.row[row];
    at_target.row[row] = columns[row] >= 0 ? logit_at(run, row, columns[row]) : stats[0];
  }
  for (int64_t v = 0; v <= last; v++) {
    const vreal factor[] = {max.lanes[v], constant.lanes[v], scale.lanes[v], slope.lanes[v]};
    at_target.lanes[v] =
        upstream.lanes[v] + evaluate(EXP_TIMES_LINEAR, at_target.lanes[v], splat(0), factor);
  }

  map(&(mapper){
      run, of->entropy.start ? EXP_TIMES_LINEAR : EXP_TIMES, {&max, &constant, &scale, &slope}});
  for (int64_t row = 0; row < run->rows; row++) {
    if (columns[row] < 0) continue;
    void *out = element_at(run, OUT, row, columns[row]);
    if (REAL_BITS == 64)
      *(real *)out = at_target.row[row];
    else
      store_float(run->job->dtype, out, (float)at_target.row[row]);
  }
}

static void target_log_prob_grad(const group *rows) {
  visit_runs(rows, put_logit_grads, put_zero_grads);
}

#endif
