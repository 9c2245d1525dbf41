#include "common/fault.cl"
#include "softmax/rows.cl"

#define NO_COLUMN (-1L)

/* What a row is scored by. */
typedef struct scoring {
  offsets at; /* of its values */
  number temperature;
  number factor; /* stays finite, so that the maximum's own exponent is 0 at any temperature */
  long target;
  bool ignored;
} scoring;

INLINE number number_at(input buffer, long offset) {
  return *(global const number *)(buffer + offset);
}

INLINE void put_number(output buffer, long offset, number value) {
  if (buffer) *(global number *)(buffer + offset) = value;
}

BULKY scoring scoring_of(const score_job *job, long row, input targets, input temperatures,
                         spill spilled) {
  scoring it = {locate(&job->values, spilled, row).at, number_of(job->temperature)};
  if (temperatures) it.temperature = number_at(temperatures, it.at.of[ROW_TEMPERATURE]);
  it.factor = LOG2_E / it.temperature;
  if (it.factor > LARGEST) it.factor = LARGEST;
  if (targets) {
    const input at = targets + it.at.of[ROW_TARGET];
    it.target = job->target_width == 8 ? *(global const long *)at : *(global const int *)at;
    it.ignored = job->ignores && it.target == job->ignore_index;
  }
  return it;
}

/* The target's column, or NO_COLUMN if it lies outside the row. One work-item `reports` that. */
INLINE long target_column(const score_job *job, scoring row, long number, faults record,
                          bool reports) {
  const long length = job->logits.length;
  if (row.target >= job->vocab_start && row.target - job->vocab_start < length)
    return row.target - job->vocab_start;
  if (reports && !job->sharded) report(record, job->sink, FAULT_TARGET, row.target, number, length);
  return NO_COLUMN;
}

INLINE bool is_left_out(const score_job *job, input mask, offsets start, long column) {
  return mask && mask[start.of[ROW_MASK] + column * job->logits.steps.of[ROW_MASK]];
}

/* Positive if the work-item holds any value that the mask keeps. */
BULKY number count_kept(const row_job *job, const seat *own, input mask) {
  number kept = 0;
  for (int k = 0; k < HELD_PACKETS; k++) {
    const slot it = slot_at(job, own, k);
    for (int i = 0; i < it.count; i++)
      kept += !mask || !mask[it.at.of[ROW_MASK] + i * it.steps.of[ROW_MASK]];
  }
  return kept;
}

BULKY number weigh(held values, held powers, number max, number factor) {
  UNROLLED for (int k = 0; k < HELD_PACKETS; k++) {
    powers.of[k] *= fmax(exponents_of(values.of[k], max, factor), VANISHING);
  }
  return add_held(powers);
}

/* A team owns a row or a piece of one, and a work-item a few packets of that. */
KERNEL summarise(const score_job job, global summary *summaries, input logits, input mask,
                 input targets, input temperatures, spill spilled) {
  local number shared[2 * GROUP];
  seat own = take_seat(&job.logits, spilled);
  const scoring row = scoring_of(&job, own.present ? own.row : 0, targets, temperatures, spilled);
  if (row.ignored) own.reach = 0;
  const held values = hold(&job.logits, &own, logits, ROW_X, mask, MINUS_INFINITY);
  const number max = team_max(own.team, shared, max_held(values));

  held powers;
  UNROLLED for (int k = 0; k < HELD_PACKETS; k++) {
    powers.of[k] = exp2(exponents_of(values.of[k], max, row.factor));
  }
  const number own_sum = add_held(powers);
  number own_weighted = 0;
  team weighers = own.team;
  if (!job.weighs)
    weighers.high = weighers.low;
  else if (max == MINUS_INFINITY)
    own_weighted = count_kept(&job.logits, &own, mask);
  else
    own_weighted = weigh(values, powers, max, row.factor);
  const number sum = team_sum(own.team, shared, own_sum);
  const number weighted = team_sum(weighers, shared, own_weighted);
  if (leads(&own))
    *piece_summary(&job.logits, summaries, &own) = (summary){max, sum, weighted, row.factor};
}

INLINE number log_prob_at(const score_job *job, input logits, input mask, offsets start,
                          long column, summary whole, number temperature) {
  if (column == NO_COLUMN) return NAN;
  if (is_left_out(job, mask, start, column)) return MINUS_INFINITY;
  const input at = logits + start.of[ROW_X] + column * job->logits.steps.of[ROW_X];
  return (unpack(load_packet(at, 0, 1)).s0 - whole.max) / temperature - log(whole.sum);
}

/* A work-item owns a row, and turns its summary into the results. */
KERNEL score(const score_job job, output log_probs, output entropies, output stats,
             global const summary *summaries, input logits, input mask, input targets,
             input temperatures, faults record, spill spilled) {
  const long row_number = item_id(job.logits.grid);
  if (row_number >= job.logits.row_count) return;
  const offsets start = locate(&job.logits.rows, spilled, row_number).at;
  const scoring row = scoring_of(&job, row_number, targets, temperatures, spilled);
  const summary whole = summaries[job.logits.first_row_summary + row_number];

  number log_prob = 0;
  if (targets && !row.ignored)
    log_prob =
        log_prob_at(&job, logits, mask, start, target_column(&job, row, row_number, record, true),
                    whole, row.temperature);
  put_number(log_probs, row.at.of[ROW_LOG_PROB], log_prob);

  const bool vanishes = whole.max == MINUS_INFINITY;
  const number weighted = vanishes ? whole.sum : whole.weighted * LN_2;
  const number entropy = log(whole.sum) - weighted / whole.sum;
  put_number(entropies, row.at.of[ROW_ENTROPY], vanishes && whole.weighted == 0 ? 0 : entropy);

  const long step = job.logits.steps.of[ROW_STATS];
  put_number(stats, start.of[ROW_STATS], whole.max);
  put_number(stats, start.of[ROW_STATS] + step, whole.sum);
  put_number(stats, start.of[ROW_STATS] + 2 * step, entropies ? weighted : NAN);
}

/* With t as in a summary, a logit's gradient is 2^t * (level + slope * t), plus `peak` at the
 * target's column. */
typedef struct gradient_shape {
  number max, level, slope, peak;
} gradient_shape;

INLINE gradient_shape shape_of(const score_job *job, scoring row, input stats, number log_prob_grad,
                               input entropy_grads) {
  const long step = job->logits.steps.of[ROW_STATS];
  const number sum = number_at(stats, step);
  const number entropy_grad = entropy_grads ? number_at(entropy_grads, row.at.of[ROW_ENTROPY]) : 0;
  const number mean = entropy_grads ? number_at(stats, 2 * step) / sum : 0;
  return (gradient_shape){number_at(stats, 0), (entropy_grad * mean - log_prob_grad) / sum,
                          -entropy_grad * LN_2 / sum, log_prob_grad};
}

BULKY numbers gradient_at(slot it, numbers values, scoring row, gradient_shape shape, long column) {
  const numbers exponents = (values - shape.max) * row.factor;
  number_lanes gradient = {exp2(exponents) *
                           (shape.level + shape.slope * fmax(exponents, VANISHING))};
  const ulong distance = column - it.column;
  if (distance < LANES << it.gap_log2) {
    UNROLLED for (int i = 0; i < LANES; i++) {
      if ((int)distance == i << it.gap_log2) gradient.of[i] += shape.peak;
    }
  }
  return gradient.all * min(1 / row.temperature, LARGEST);
}

/* A work-item owns a few packets of a row. */
KERNEL log_prob_grad(const score_job job, output out, input log_prob_grads, input entropy_grads,
                     input stats, input logits, input mask, input targets, input temperatures,
                     faults record, spill spilled) {
  const seat own = take_seat(&job.logits, spilled);
  if (!own.present) return;
  const scoring row = scoring_of(&job, own.row, targets, temperatures, spilled);
  seat reading = own;
  if (row.ignored) reading.reach = 0;
  const held values = hold(&job.logits, &reading, logits, ROW_X, 0, 0);

  long column = NO_COLUMN;
  number log_prob_grad = 0;
  if (targets && !row.ignored) {
    column = target_column(&job, row, own.row, record, own.column == 0);
    if (column == NO_COLUMN && !job.sharded)
      log_prob_grad = NAN; /* which spreads over the row of a bad target */
    else if (column == NO_COLUMN || !is_left_out(&job, mask, own.start, column))
      log_prob_grad = number_at(log_prob_grads, row.at.of[ROW_LOG_PROB]);
  }
  const gradient_shape shape =
      shape_of(&job, row, stats + own.start.of[ROW_STATS], log_prob_grad, entropy_grads);
  UNROLLED for (int k = 0; k < HELD_PACKETS; k++) {
    const slot it = slot_at(&job.logits, &own, k);
    numbers gradient = 0;
    if (!row.ignored)
      gradient = leave_out(mask, it, gradient_at(it, values.of[k], row, shape, column), 0);
    store_slot(&job.logits, out, it, gradient);
  }
}
