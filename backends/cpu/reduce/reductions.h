/* The reductions of tsv_reduce on one tile. Compiled once for each computing type. */
#ifndef TSV_CPU_REDUCE_REDUCTIONS_H
#define TSV_CPU_REDUCE_REDUCTIONS_H

#include "reduce/formulas.h"

enum { HELD_VECTORS = 8 };

ALWAYS_INLINE vreal run_lanes(const tile *part, term rows, int64_t group, int64_t vector,
                              tsv_formula formula) {
  return term_lanes(part, rows, group, rows.b, vector * LANES, formula);
}

ALWAYS_INLINE void fill_vectors(const tile *part, real *to, real value) {
  for (int64_t column = 0; column < part->columns; column += LANES)
    vstore(to + column, splat(value));
}

ALWAYS_INLINE vreal vector_at(const real *from, int64_t vector) {
  return load_dense(REAL_DTYPE, from + vector * LANES, LANES);
}

/* ---- Sums ------------------------------------------------------------------------------------ */

ALWAYS_INLINE void sum_terms(const tile *part, term_list run, int64_t group, real *sums,
                             tsv_formula formula) {
  fill_vectors(part, sums, 0);
  for (int64_t k = 0; k < run.count; k++) {
    prefetch_term(part, term_ahead(part, run, k), formula);
    for (int64_t v = 0; v * LANES < part->columns; v++)
      vstore(sums + v * LANES,
             vector_at(sums, v) + run_lanes(part, run.terms[k], group, v, formula));
  }
}

/* Sums `vectors`, a constant, of dense rows of `a` from `column` on, in registers. Each row has one
 * weight. The last vector has `lanes`. */
ALWAYS_INLINE void sum_held(const tile *part, term_list run, int64_t column, int64_t lanes,
                            real *sums, int vectors, tsv_dtype dtype) {
  const strip a = part->of[A], b = part->of[B];
  const int64_t width = float_width(dtype), bytes = ((vectors - 1) * LANES + lanes) * width;
  vreal held[HELD_VECTORS] = {{0}};
  for (int64_t k = 0; k < run.count; k++) {
    const term ahead = term_ahead(part, run, k);
    const char *next = element_at(&a, ahead.a, column);
    for (int64_t byte = 0; byte < vectors * LANES * width; byte += CACHE_LINE)
      prefetch(next, byte);
    prefetch(next, bytes - 1);
    prefetch(b.at, ahead.b * b.row_step);

    const char *row = element_at(&a, run.terms[k].a, column);
    const vreal weight = splat(load_one(&b, b.at + run.terms[k].b * b.row_step));
#pragma GCC unroll 8
    for (int v = 0; v < vectors; v++)
      held[v] +=
          load_dense(dtype, row + v * LANES * width, v + 1 < vectors ? LANES : lanes) * weight;
  }
#pragma GCC unroll 8
  for (int v = 0; v < vectors; v++)
    vstore(sums + column + v * LANES, held[v]);
}

ALWAYS_INLINE void sum_rows(const tile *part, term_list run, real *sums, tsv_dtype dtype) {
  int64_t column = 0;
  for (; part->columns - column >= HELD_VECTORS * LANES; column += HELD_VECTORS * LANES)
    sum_held(part, run, column, LANES, sums, HELD_VECTORS, dtype);
  const int64_t left = part->columns - column, lanes = (left + LANES - 1) % LANES + 1;
  switch ((left + LANES - 1) / LANES) {
  case 1: sum_held(part, run, column, lanes, sums, 1, dtype); break;
  case 2: sum_held(part, run, column, lanes, sums, 2, dtype); break;
  case 3: sum_held(part, run, column, lanes, sums, 3, dtype); break;
  case 4: sum_held(part, run, column, lanes, sums, 4, dtype); break;
  case 5: sum_held(part, run, column, lanes, sums, 5, dtype); break;
  case 6: sum_held(part, run, column, lanes, sums, 6, dtype); break;
  case 7: sum_held(part, run, column, lanes, sums, 7, dtype); break;
  case 8: sum_held(part, run, column, lanes, sums, 8, dtype); break;
  default: break;
  }
}

OUT_OF_LINE void sum_any_terms(const tile *given, term_list run, int64_t group, real *sums) {
  const tile part = *given; /* which no store can then change */
  WITH_SUMMED_FORMULA(part.plan->formula, sum_terms, &part, run, group, sums);
}

/* ---- Maxima and minima ----------------------------------------------------------------------- */

/* The lanes where `later` takes the place of `best`: it is NaN or better, and `best` is not NaN. */
ALWAYS_INLINE vmask beats(vreal later, vreal best, bool lowest) {
  const vmask is_number = (vmask)(best == best); /* NOLINT(misc-redundant-expression) */
  return is_number & ~(vmask)(lowest ? later >= best : later <= best);
}

OUT_OF_LINE void find_winners(const tile *given, term_list run, state into) {
  const tile part = *given;
  const bool lowest = part.plan->reduce == TSV_REDUCE_MIN;
  real *best = into.values;
  _Alignas(MATH_BYTES) real winners[TILE_COLUMNS]; /* within the run, so exact */
  /* If no term beats this start value, then all equal it, and term 0 rightly wins. */
  fill_vectors(&part, best, lowest ? INFINITY : -INFINITY);
  fill_vectors(&part, winners, 0);
  for (int64_t k = 0; k < run.count; k++) {
    prefetch_term(&part, term_ahead(&part, run, k), TSV_FORMULA_PRODUCT);
    for (int64_t v = 0; v * LANES < part.columns; v++) {
      const vreal later = run_lanes(&part, run.terms[k], 0, v, TSV_FORMULA_PRODUCT);
      const vmask wins = beats(later, vector_at(best, v), lowest);
      vstore(best + v * LANES, vselect(wins, later, vector_at(best, v)));
      vstore(winners + v * LANES, vselect(wins, splat((real)k), vector_at(winners, v)));
    }
  }
  if (run.count == 0 || !part.plan->second_out.strides) return;
  for (int64_t column = 0; column < part.columns; column++)
    ((int64_t *)into.extras)[column] = run.terms[(int)winners[column]].b;
}

/* ---- logsumexp ------------------------------------------------------------------------------- */

/* exp(from - to), also for equal infinities. */
ALWAYS_INLINE vreal exp_between(vreal from, vreal to) {
  return vexp(vselect((vmask)(from == to), (vreal){0}, from - to));
}

/* One pass for the maxima, which a NaN leaves alone, and one for Kahan's compensated sums. */
OUT_OF_LINE void sum_exponentials(const tile *given, term_list run, state into) {
  const tile part = *given;
  real *max = into.values, *sums = into.extras;
  fill_vectors(&part, max, -INFINITY);
  for (int64_t k = 0; k < run.count; k++) {
    prefetch_term(&part, term_ahead(&part, run, k), TSV_FORMULA_PRODUCT);
    for (int64_t v = 0; v * LANES < part.columns; v++) {
      const vreal later = run_lanes(&part, run.terms[k], 0, v, TSV_FORMULA_PRODUCT);
      vstore(max + v * LANES,
             vselect((vmask)(later > vector_at(max, v)), later, vector_at(max, v)));
    }
  }
  for (int64_t v = 0; v * LANES < part.columns; v++) {
    vreal sum = {0}, excess = {0};
    for (int64_t k = 0; k < run.count; k++) {
      const vreal later = run_lanes(&part, run.terms[k], 0, v, TSV_FORMULA_PRODUCT);
      const vreal corrected = exp_between(later, vector_at(max, v)) - excess,
                  next = sum + corrected;
      excess = (next - sum) - corrected;
      sum = next;
    }
    vstore(sums + v * LANES, sum);
  }
}

/* ---- The functions of term_arithmetic -------------------------------------------------------- */

static void reduce_run(const tile *part, term_list run, int64_t group, state into) {
  const tsv_terms_plan *plan = part->plan;
  *into.count = run.count;
  if (has_winners(plan))
    find_winners(part, run, into);
  else if (!is_sum(plan))
    sum_exponentials(part, run, into);
  else if (plan->formula == TSV_FORMULA_PRODUCT && is_dense(&part->of[A], plan->dtype) &&
           part->of[B].step == 0)
    WITH_STORED_TYPE(plan->dtype, sum_rows, part, run, into.values);
  else
    sum_any_terms(part, run, group, into.values);
}

static void merge_states(const tile *part, state into, state more) {
  const tsv_terms_plan *plan = part->plan;
  for (int64_t column = 0; *more.count > 0 && column < part->columns; column += LANES) {
    const int64_t lanes = min64(LANES, part->columns - column);
    real *values = (real *)into.values + column;
    const vreal own = load_dense(REAL_DTYPE, values, lanes);
    const vreal later = load_dense(REAL_DTYPE, (const real *)more.values + column, lanes);
    if (is_sum(plan)) {
      store_dense(REAL_DTYPE, values, own + later, lanes);
    } else if (has_winners(plan)) {
      const vmask wins = beats(later, own, plan->reduce == TSV_REDUCE_MIN) | -(*into.count == 0);
      store_dense(REAL_DTYPE, values, vselect(wins, later, own), lanes);
      for (int64_t lane = 0; lane < lanes; lane++)
        if (wins[lane])
          ((int64_t *)into.extras)[column + lane] = ((const int64_t *)more.extras)[column + lane];
    } else {
      real *sums = (real *)into.extras + column;
      const vreal max = vmax(own, later);
      const vreal added = load_dense(REAL_DTYPE, (const real *)more.extras + column, lanes);
      const vreal sum = load_dense(REAL_DTYPE, sums, lanes) * exp_between(own, max) +
                        added * exp_between(later, max);
      store_dense(REAL_DTYPE, values, max, lanes);
      store_dense(REAL_DTYPE, sums, sum, lanes);
    }
  }
  merge_counts(into, more);
}

static void finish_state(const tile *part, state total, int64_t group) {
  const tsv_terms_plan *plan = part->plan;
  const strip out = part->of[OUT];
  const int64_t count = *total.count, columns = part->columns;
  const tsv_reduce reduce = plan->reduce;
  for (int64_t column = 0; column < columns; column += LANES) {
    const int64_t lanes = min64(LANES, columns - column);
    vreal result = load_dense(REAL_DTYPE, (const real *)total.values + column, lanes);
    if (reduce == TSV_REDUCE_LOGSUMEXP) {
      const vreal sum = load_dense(REAL_DTYPE, (const real *)total.extras + column, lanes);
      if (plan->second_out.strides)
        store_columns(&part->of[SECOND_OUT], group, column,
                      vselect((vmask)(result == INFINITY), splat(NAN), sum), lanes);
      else if (count > 0)
        result += vlog(sum);
    } else if (count == 0) {
      result = (vreal){0};
    } else if (reduce == TSV_REDUCE_MEAN) {
      result /= (real)count;
    }
    store_columns(&out, group, column, result, lanes);
  }
}

#endif
