/* Loading a tile in the computing type, with a neutral value in its masked places and in the lanes
 * after the end of each line. What follows then knows nothing of types, masks or tails. */
#ifndef TSV_CPU_SOFTMAX_STAGE_H
#define TSV_CPU_SOFTMAX_STAGE_H

#include "softmax/fold.h"

ALWAYS_INLINE int64_t vectors_for(int64_t count) {
  return (int64_t)(((uint64_t)count + LANES - 1) / LANES);
}

/* What becomes of the vectors of a line. */
typedef enum staging { KEEP, KEEP_AND_FIND_MAX, ONLY_ADD } staging;

typedef struct source {
  tsv_dtype dtype;
  bool multiplies; /* each element of `x` by that of `times` */
  const char *x, *times, *mask;
  int64_t ahead, times_ahead;
  vreal neutral;
} source;

ALWAYS_INLINE vreal stage_vector(staging use, const source *from, int64_t i, int64_t count,
                                 vreal *staged, vreal chain) {
  const int64_t offset = i * float_width(from->dtype);
  vreal x = load_as(from->dtype, from->x + offset, count);
  if (from->multiplies) x *= load_as(from->dtype, from->times + offset, count);
  if (from->mask) x = vselect(unmasked_lanes(from->mask + i, count), x, from->neutral);
  if (count < LANES) x = vselect(first_lanes(count), x, from->neutral);
  if (use != ONLY_ADD) vstore((real *)staged + i, x);
  return fold_step(chain, x, use != ONLY_ADD);
}

ALWAYS_INLINE real stage_line(staging use, source from, int64_t length, vreal *staged) {
  vreal chains[CHAINS] = {from.neutral, from.neutral, from.neutral, from.neutral};
  int64_t i = 0;
  for (; i + CHAINS * LANES <= length; i += CHAINS * LANES) {
    const int64_t width = float_width(from.dtype);
    for (int64_t k = 0; use != KEEP_AND_FIND_MAX && k < CHAINS * LANES * width; k += CACHE_LINE) {
      prefetch(from.x + i * width, from.ahead + k);
      if (from.multiplies) prefetch(from.times + i * width, from.times_ahead + k);
    }
#pragma GCC unroll 4
    for (int k = 0; k < CHAINS; k++)
      chains[k] = stage_vector(use, &from, i + k * LANES, LANES, staged, chains[k]);
  }
  /* A line that is not aligned ends in one more cache line than the loop has prefetched. */
  if (use == KEEP && from.ahead && (uintptr_t)from.x % CACHE_LINE) {
    const int64_t last = length * float_width(from.dtype) - 1;
    prefetch(from.x, from.ahead + last);
    if (from.multiplies) prefetch(from.times, from.times_ahead + last);
  }
  vreal all = fold_chains(chains, use != ONLY_ADD);
  for (; i + LANES <= length; i += LANES)
    all = stage_vector(use, &from, i, LANES, staged, all);
  if (i < length) all = stage_vector(use, &from, i, length & (LANES - 1), staged, all);
  return fold_lanes(all, use != ONLY_ADD);
}

/* `multiplies` says whether `kind` is DOT, as a constant. */
ALWAYS_INLINE void stage_lines(tsv_dtype dtype, staging use, bool multiplies, reduction kind,
                               const tile *part, vreal *staged, real *found) {
  const patch x = part->of[has_exps(kind) ? X : GRAD], times = part->of[X], mask = part->of[MASK];
  const extent size = part->size;
  /* Where exponentials follow, the next `x` is prefetched later, behind those. */
  source from = {.dtype = dtype,
                 .multiplies = multiplies,
                 .ahead = has_exps(kind) ? 0 : part->ahead[GRAD],
                 .times_ahead = part->ahead[X],
                 .neutral = splat(has_exps(kind) ? -INFINITY : 0)};
  for (int64_t line = 0; line < size.rows; line++, staged += vectors_for(size.columns)) {
    from.x = x.at + line * x.row_step;
    from.times = times.at + line * times.row_step;
    source masked = from;
    masked.mask = line_of(&mask, line);
    const real folded = masked.mask ? stage_line(use, masked, size.columns, staged)
                                    : stage_line(use, from, size.columns, staged);
    if (use != KEEP) found[line] = folded;
  }
}

ALWAYS_INLINE void stage_as(tsv_dtype dtype, regime layout, reduction kind, const tile *part,
                            vreal *staged, real *found) {
  if (layout != ROWS && kind == DOT)
    stage_lines(dtype, KEEP, true, DOT, part, staged, found);
  else if (layout != ROWS)
    stage_lines(dtype, KEEP, false, kind, part, staged, found);
  else if (kind == DOT)
    stage_lines(dtype, ONLY_ADD, true, DOT, part, staged, found);
  else if (kind == TOTAL)
    stage_lines(dtype, ONLY_ADD, false, TOTAL, part, staged, found);
  else
    stage_lines(dtype, KEEP_AND_FIND_MAX, false, EXP_SUM, part, staged, found);
}

/* Stages what `kind` sums, or takes exponentials of. Where lines are rows, `found` gets their sums
 * in the first case, and their maxima in the second. */
__attribute__((noinline)) static void stage(const job *work, reduction kind, const tile *part,
                                            vreal *staged, real *found) {
  if (REAL_BITS == 64 || work->dtype == REAL_DTYPE)
    stage_as(REAL_DTYPE, work->regime, kind, part, staged, found);
  else if (work->dtype == TSV_BFLOAT16)
    stage_as(TSV_BFLOAT16, work->regime, kind, part, staged, found);
  else
    stage_as(TSV_FLOAT16, work->regime, kind, part, staged, found);
}

#endif
