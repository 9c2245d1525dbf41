/* The likeliest places of a row, in the one pass that also sums it. A heap holds the best so far,
 * and only the lanes of a block whose maximum beats the worst of those are looked at. */
#ifndef TSV_CPU_SOFTMAX_BY_ROW_TOP_H
#define TSV_CPU_SOFTMAX_BY_ROW_TOP_H

#include "common/workspace.h"
#include "softmax/by_row/blocks.h"

typedef struct candidate {
  real logit; /* before the cap, which could round different ones to the same */
  int64_t column;
} candidate;

typedef struct heap {
  int64_t count;
  candidate of[TSV_MAX_TOP_K]; /* each beats its parent, so the worst comes first */
} heap;
ASSERT_FITS_WORKSPACE(heap);

ALWAYS_INLINE bool beats(candidate a, candidate b) {
  if (a.logit > b.logit) return true;
  if (a.logit < b.logit) return false;
  return !isnan(a.logit) == !isnan(b.logit) ? a.column < b.column : isnan(a.logit);
}

static void insert(heap *best, candidate added) {
  int64_t at = best->count++;
  for (; at > 0 && beats(best->of[(at - 1) / 2], added); at = (at - 1) / 2)
    best->of[at] = best->of[(at - 1) / 2];
  best->of[at] = added;
}

static void replace_worst(heap *best, candidate added) {
  int64_t at = 0;
  for (int64_t child = 1; child < best->count; at = child, child = 2 * at + 1) {
    if (child + 1 < best->count && beats(best->of[child], best->of[child + 1])) child++;
    if (!beats(added, best->of[child])) break;
    best->of[at] = best->of[child];
  }
  best->of[at] = added;
}

static candidate take_worst(heap *best) {
  const candidate worst = best->of[0];
  replace_worst(best, best->of[--best->count]);
  return worst;
}

/* Offers the block's `count` logits to the heap. Once the heap is full, a lane is skipped unless
 * its maximum exceeds the worst logit kept; a tie would lose to that earlier column. A maximum can
 * hide a NaN, so no lane is skipped if the block `may_hold_nan`. */
static void offer_block(heap *best, int64_t k, const block *raw, int64_t first, int64_t count,
                        bool may_hold_nan) {
  const bool offers_all = best->count < k || may_hold_nan;
  const real threshold = offers_all ? 0 : best->of[0].logit;
  if (!offers_all && !(fold_lanes(raw->lane_max, true) > threshold)) return;
  for (int lane = 0; lane < LANES; lane++) {
    if (!offers_all && !(raw->lane_max[lane] > threshold)) continue;
    for (int64_t v = 0; v * LANES + lane < count; v++) {
      const candidate next = {raw->of[v][lane], first + v * LANES + lane};
      if (best->count < k)
        insert(best, next);
      else if (beats(next, best->of[0]))
        replace_worst(best, next);
    }
  }
}

/* Empties the heap into the outputs, from their end. */
static void write_top(const tsv_top_plan *plan, int64_t number, heap *best, exp_sum total,
                      real inverse_temperature) {
  const strip log_probs = ROW_OF(plan, log_probs, REAL_BYTES, number);
  const strip indices = ROW_OF(plan, indices, sizeof(int64_t), number);
  const strip mask = ROW_OF(plan, mask, 1, number);
  const real log_sum = (real)log(total.sum);
  const soft_cap cap = soft_cap_of(plan->softcap);
  real previous = -INFINITY;
  while (best->count > 0) {
    const candidate next = take_worst(best);
    const real logit = plan->softcap != 0 ? vcap(cap, splat(next.logit))[0] : next.logit;
    real log_prob = total.sum > 0 ? (logit - total.max) * inverse_temperature - log_sum : NAN;
    if (log_prob < previous) log_prob = previous; /* the cap's rounding is not monotonic */
    previous = log_prob;
    const bool is_left_out = mask.at && mask.at[next.column * mask.step];
    *real_at(log_probs, best->count) = is_left_out ? -INFINITY : log_prob;
    *(int64_t *)(indices.at + best->count * indices.step) = next.column;
  }
}

static void top_row(const tsv_top_plan *plan, int64_t number, heap *best) {
  const logit_row capped_row = {plan->dtype, plan->shape[0],
                                ROW_OF(plan, logits, float_width(plan->dtype), number),
                                ROW_OF(plan, mask, 1, number), plan->softcap};
  logit_row raw_row = capped_row;
  raw_row.softcap = 0;
  const real inverse_temperature = 1 / *real_at(ROW_OF(plan, temperature, REAL_BYTES, number), 0);
  exp_sum total = NO_TERMS;
  block raw, capped;
  best->count = 0;
  for (int64_t first = 0; first < raw_row.length; first += BLOCK_LENGTH) {
    load_block(&raw_row, first, &raw);
    if (plan->softcap != 0) load_block(&capped_row, first, &capped);
    add_block(&total, plan->softcap != 0 ? &capped : &raw, inverse_temperature);
    if (plan->k > 0)
      offer_block(best, plan->k, &raw, first, min64(raw_row.length - first, BLOCK_LENGTH),
                  isnan(total.sum));
  }
  write_top(plan, number, best, total, inverse_temperature);
  const strip stats = ROW_OF(plan, stats, REAL_BYTES, number);
  if (!stats.at) return;
  *real_at(stats, 0) = total.max;
  *real_at(stats, 1) = (real)total.sum;
  *real_at(stats, 2) = NAN;
}

static void top_rows(int64_t begin, int64_t end, void *plan) {
  heap *best = tsv_cpu_take_workspace();
  for (int64_t number = begin; number < end; number++)
    top_row(plan, number, best);
  tsv_cpu_give_back_workspace(best);
}

#endif
