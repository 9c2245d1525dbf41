/* target_log_prob and its gradient. */
#include "softmax.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct scoring {
  tensor *logits, *mask, *target, *temperature;
  ref_shape rows, stats_shape;
  tsv_dtype computing;
  bool ignores, sharded;
  int64_t ignore_index, vocab_start;
} scoring;

static tensor *draw_temperature(const scoring *s) {
  if (one_in(2)) return NULL;
  if (one_in(2)) return number("temperature", TSV_FLOAT64, PICK(double, 0.05, 0.7, 1, 1.3, 20));
  tensor *temperature = input("temperature", s->computing, one_in(3) ? narrower(s->rows) : s->rows);
  ref_cursor element = walk(temperature);
  for (int64_t left = count_of(temperature); left > 0; left--)
    ref_store(ref_next(&element), s->computing, 0.25 + 2 * uniform());
  return temperature;
}

static void draw_targets(scoring *s, int64_t length, bool faulty) {
  s->target = input("target", PICK(tsv_dtype, TSV_INT32, TSV_INT64), s->rows);
  tsv_dtype dtype = s->target->initial.dtype;
  s->ignores = one_in(3) || length == 0;
  s->ignore_index = PICK(int64_t, -100, -100, 0);
  if (s->ignores) note("ignore_index = %" PRId64, s->ignore_index);
  ref_cursor element = walk(s->target);
  for (int64_t left = count_of(s->target); left > 0; left--) {
    int64_t target = s->vocab_start + PICK(int64_t, 0, length - 1, below(length), below(length));
    if (s->sharded && one_in(2))
      target = s->vocab_start + PICK(int64_t, -1, length, -s->vocab_start, length + 1000);
    if (s->ignores && (length == 0 || one_in(4))) target = s->ignore_index;
    ref_store_integer(ref_next(&element), dtype, target);
  }
  if (!faulty || count_of(s->target) == 0) return;
  int64_t bad =
      PICK(int64_t, length + (length == 0), -1, dtype == TSV_INT64 ? 1LL << 32 : INT32_MIN);
  ref_store_integer(element_at(s->target, below(count_of(s->target))), dtype, bad);
  expect_fault(TSV_ERROR_INDEX, bad);
}

static scoring draw_scoring(const problem *p, bool sharded) {
  scoring s = {.rows = ref_without_axis(p->shape, p->axis),
               .computing = ref_computing_type(p->dtype),
               .sharded = sharded,
               .vocab_start = sharded ? PICK(int64_t, 0, 1, 50000) : 0};
  if (sharded) note("vocab_start = %" PRId64, s.vocab_start);
  s.stats_shape = s.rows;
  s.stats_shape.extents[s.stats_shape.rank++] = 3;
  s.logits = softmax_rows("logits", p->dtype, p->shape, p->axis, false);
  s.mask = maybe_mask(p, s.logits);
  s.temperature = draw_temperature(&s);
  if (p->faulty || !one_in(8)) draw_targets(&s, ref_row_length(&p->shape), p->faulty);
  return s;
}

static ref_scoring reference_of(const scoring *s) {
  return (ref_scoring){initial(s->logits),
                       initial(s->target),
                       initial(s->mask),
                       initial(s->temperature),
                       s->ignores ? &s->ignore_index : NULL,
                       s->sharded ? &s->vocab_start : NULL};
}

/* What the library gets of a scoring. */
typedef struct scoring_call {
  const DLTensor *logits, *target;
  tsv_log_prob_options options;
} scoring_call;

/* For the lone row if it is wanted, and otherwise for the whole batch. */
static scoring_call call_of(const scoring *s, const lone_row *row) {
  const ref_shape *shape = &s->logits->initial.shape;
  ref_scoring reference = reference_of(s);
  scoring_call call = {.options = {.struct_size = sizeof call.options,
                                   .ignore_index = reference.ignore_index,
                                   .vocab_start = reference.vocab_start}};
  call.logits = lone_input(row, s->logits, shape);
  call.target = lone_input(row, s->target, &s->rows);
  call.options.mask = lone_input(row, s->mask, shape);
  call.options.temperature = lone_input(row, s->temperature, &s->rows);
  return call;
}

void check_target_log_prob(const problem *p) {
  scoring s = draw_scoring(p, false);
  tensor *log_prob = s.target ? output("log_prob", s.computing, s.rows) : NULL;
  tensor *entropy = one_in(2) ? output("entropy", s.computing, s.rows) : NULL;
  tensor *stats = one_in(5) ? NULL : output("stats", s.computing, s.stats_shape);

  lone_row row = choose_row(p, (const tensor *[]){s.logits, s.mask, NULL, NULL});
  scoring_call batch = call_of(&s, &(lone_row){0}), lone = call_of(&s, &row);
  const DLTensor *lone_log_prob = lone_output(&row, log_prob);
  const DLTensor *lone_entropy = lone_output(&row, entropy), *lone_stats = lone_output(&row, stats);

  ref_scoring reference = reference_of(&s);
  ref_target_log_prob(&reference, expected(log_prob), expected(entropy), expected(stats));
  while (next_run()) {
    submit(tsv_target_log_prob(context(), batch.logits, batch.target, &batch.options,
                               live(log_prob), live(entropy), live(stats)));
    if (row.wanted)
      submit(tsv_target_log_prob(context(), lone.logits, lone.target, &lone.options, lone_log_prob,
                                 lone_entropy, lone_stats));
  }
  compare_lone_row(&row);
}

/* Merges a row's stats with those of another shard, which holds a slightly higher maximum. */
static void merge_other_shard(double stats[3], double temperature) {
  double max = (isfinite(stats[0]) ? stats[0] : 0) + PICK(double, 0, 0.5, 3);
  double shift = isfinite(stats[0]) ? (stats[0] - max) / temperature : 0;
  stats[2] = exp(shift) * (stats[2] + shift * stats[1]) - uniform();
  stats[1] = exp(shift) * stats[1] + 1 + uniform();
  stats[0] = max;
}

/* The stats that the forward pass would have saved. */
static tensor *saved_stats(const scoring *s, bool with_entropy) {
  tensor *stats = apart("stats", s->computing, s->stats_shape);
  ref_scoring reference = reference_of(s);
  ref_result saved = {.exact = stats->initial}, entropy = {.exact = stats->initial};
  ref_target_log_prob(&reference, NULL, with_entropy ? &entropy : NULL, &saved);
  ref_cursor element = walk(stats), temperature = ref_walk(reference.temperature, &s->rows);
  for (const ref_range *row = saved.ranges; row < saved.ranges + count_of(stats); row += 3) {
    double values[3];
    for (int i = 0; i < 3; i++)
      values[i] = row[i].low == row[i].high ? row[i].low : (row[i].low + row[i].high) / 2;
    if (s->sharded) merge_other_shard(values, s->temperature ? ref_next_float(&temperature) : 1);
    for (int i = 0; i < 3; i++)
      ref_store(ref_next(&element), s->computing, values[i]);
  }
  free(saved.ranges);
  free(entropy.ranges);
  return stats;
}

/* NaN in the rows where it must be ignored. */
static tensor *row_gradient(const scoring *s, bool of_log_prob) {
  tensor *gradient = input(of_log_prob ? "log_prob_grad" : "entropy_grad", s->computing, s->rows);
  set_finite(gradient, 4);
  if (!s->target || gradient->layout & REPEATED) return gradient;
  ref_tensor mask = ref_broadcast(initial(s->mask), &s->logits->initial.shape);
  int64_t length = ref_row_length(&mask.shape);
  ref_cursor element = walk(gradient), targets = walk(s->target);
  for (int64_t row = 0; row < count_of(gradient); row++) {
    char *at = ref_next(&element);
    int64_t target = ref_next_integer(&targets), column = target - s->vocab_start;
    bool left_out = column >= 0 && column < length && *ref_element(&mask, row * length + column);
    if ((s->ignores && target == s->ignore_index) || (of_log_prob && left_out))
      ref_store(at, s->computing, NAN);
  }
  return gradient;
}

void check_target_log_prob_grad(const problem *p) {
  scoring s = draw_scoring(p, !p->faulty && one_in(4));
  tensor *log_prob_grad = s.target ? row_gradient(&s, true) : NULL;
  tensor *entropy_grad = !s.target || one_in(2) ? row_gradient(&s, false) : NULL;
  tensor *stats = saved_stats(&s, entropy_grad || one_in(4));
  tensor *logits_grad = output_or(s.logits, "logits_grad", p->dtype, p->shape);

  lone_row row = choose_row(p, (const tensor *[]){s.logits, s.mask, logits_grad, NULL});
  scoring_call batch = call_of(&s, &(lone_row){0}), lone = call_of(&s, &row);
  const DLTensor *lone_log_prob_grad = lone_input(&row, log_prob_grad, &s.rows);
  const DLTensor *lone_entropy_grad = lone_input(&row, entropy_grad, &s.rows);
  const DLTensor *lone_stats = lone_input(&row, stats, &s.stats_shape);
  const DLTensor *lone_logits_grad = lone_output(&row, logits_grad);

  ref_scoring reference = reference_of(&s);
  ref_target_log_prob_grad(&reference, initial(log_prob_grad), initial(entropy_grad),
                           initial(stats), expected(logits_grad));
  while (next_run()) {
    submit(tsv_target_log_prob_grad(context(), live(log_prob_grad), live(entropy_grad),
                                    batch.logits, batch.target, live(stats), &batch.options,
                                    live(logits_grad)));
    if (row.wanted)
      submit(tsv_target_log_prob_grad(context(), lone_log_prob_grad, lone_entropy_grad, lone.logits,
                                      lone.target, lone_stats, &lone.options, lone_logits_grad));
  }
  compare_lone_row(&row);
}
