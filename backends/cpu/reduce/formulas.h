/* The formulas of tsv_formula on one vector of a tile, and map_terms from them. Compiled once for
 * each computing type; see vec/real.h. */
#ifndef TSV_CPU_REDUCE_FORMULAS_H
#define TSV_CPU_REDUCE_FORMULAS_H

#include "reduce/job.h"
#include "vec/exp.h"

/* ---- Operands of any type and stride --------------------------------------------------------- */

/* Dense lanes of `dtype`, a constant. */
ALWAYS_INLINE vreal load_dense(tsv_dtype dtype, const void *from, int64_t lanes) {
  if (lanes == LANES) return load_as(dtype, from, LANES);
  const vu32 bits = bits_load_row(from, lanes * float_width(dtype));
  return dtype == REAL_DTYPE ? (vreal)bits : load_as(dtype, &bits, LANES);
}

ALWAYS_INLINE void store_dense(tsv_dtype dtype, void *to, vreal values, int64_t lanes) {
  const vu32 bits =
      dtype == REAL_DTYPE ? (vu32)values : f32_narrow(dtype, (vf32)values, (vf32)values);
  bits_store_row(to, bits, lanes * float_width(dtype));
}

ALWAYS_INLINE real load_one(const strip *operand, const char *at) {
  if (REAL_BITS == 64 || operand->dtype == REAL_DTYPE) return *(const real *)at;
  return load_float(operand->dtype, at);
}

OUT_OF_LINE vreal load_apart(const strip *operand, const char *at, int64_t lanes) {
  vreal values = {0};
  for (int64_t lane = 0; lane < lanes; lane++)
    values[lane] = load_one(operand, at + lane * operand->step);
  return values;
}

ALWAYS_INLINE vreal load_columns(const strip *operand, int64_t row, int64_t column, int64_t lanes) {
  const char *at = element_at(operand, row, column);
  if (operand->dtype == REAL_DTYPE && operand->step == REAL_BYTES)
    return load_dense(REAL_DTYPE, at, lanes);
  if (operand->step == 0) return splat(load_one(operand, at));
  if (REAL_BITS == 64 || operand->step != 2) return load_apart(operand, at, lanes);
  return operand->dtype == TSV_FLOAT16 ? load_dense(TSV_FLOAT16, at, lanes)
                                       : load_dense(TSV_BFLOAT16, at, lanes);
}

OUT_OF_LINE void store_apart(const strip *out, char *at, vreal values, int64_t lanes) {
  for (int64_t lane = 0; lane < lanes; lane++, at += out->step)
    if (out->dtype == REAL_DTYPE)
      *(real *)at = values[lane];
    else
      store_float(out->dtype, at, (float)values[lane]);
}

ALWAYS_INLINE void store_columns(const strip *out, int64_t row, int64_t column, vreal values,
                                 int64_t lanes) {
  char *at = element_at(out, row, column);
  if (out->dtype == REAL_DTYPE && out->step == REAL_BYTES)
    store_dense(REAL_DTYPE, at, values, lanes);
  else if (REAL_BITS == 64 || out->step != 2)
    store_apart(out, at, values, lanes);
  else if (out->dtype == TSV_FLOAT16)
    store_dense(TSV_FLOAT16, at, values, lanes);
  else
    store_dense(TSV_BFLOAT16, at, values, lanes);
}

ALWAYS_INLINE vmask lanes_won(const strip *winner, int64_t row, int64_t column, int64_t lanes,
                              int64_t position) {
  const char *at = element_at(winner, row, column);
  vmask won = {0};
  if (winner->step != sizeof(int64_t)) {
    for (int64_t lane = 0; lane < lanes; lane++)
      won[lane] = -(*(const int64_t *)(at + lane * winner->step) == position);
    return won;
  }
  /* Compilers take a comparison of vectors wider than the machine's apart, but not arithmetic. */
  typedef uint64_t positions __attribute__((vector_size(LANES * sizeof(int64_t))));
  union {
    vu32 parts[sizeof(positions) / MATH_BYTES];
    positions all;
  } found;
  for (int64_t byte = 0; byte < (int64_t)sizeof found; byte += MATH_BYTES)
    found.parts[byte / MATH_BYTES] =
        byte < 8 * lanes ? bits_load_row(at + byte, 8 * lanes - byte) : (vu32){0};
  const positions difference = found.all ^ (uint64_t)position;
  return (vmask)(__builtin_convertvector(difference | difference >> 32, vbits) == 0);
}

/* ---- Formulas -------------------------------------------------------------------------------- */

/* Lanes from `column` on of the term at `position`, which reads slice `c_row` of c. Pass `formula`
 * as a constant. */
ALWAYS_INLINE vreal term_lanes(const tile *part, term rows, int64_t c_row, int64_t position,
                               int64_t column, tsv_formula formula) {
  const strip *of = part->of;
  const int64_t lanes = min64(LANES, part->columns - column);
  const vreal b = load_columns(&of[B], rows.b, column, lanes), zero = {0};
  if (formula == TSV_FORMULA_PRODUCT) return load_columns(&of[A], rows.a, column, lanes) * b;
  if (formula == TSV_FORMULA_WINNER)
    return vselect(lanes_won(&of[WINNER], rows.a, column, lanes, position),
                   load_columns(&of[A], rows.a, column, lanes) * b, zero);

  const vreal sum = load_columns(&of[SUM], rows.a, column, lanes);
  if (formula == TSV_FORMULA_SOFTMAX || formula == TSV_FORMULA_LOG_SOFTMAX) {
    const vreal shifted = b - load_columns(&of[MAX], rows.a, column, lanes);
    return formula == TSV_FORMULA_SOFTMAX ? vexp(shifted) / sum : shifted - vlog(sum);
  }
  const vreal c = load_columns(&of[C], c_row, column, lanes);
  if (formula == TSV_FORMULA_SOFTMAX_GRAD) return b * (c - sum);
  if (formula == TSV_FORMULA_LOG_SOFTMAX_GRAD) return c - vexp(b) * sum;

  const vreal a = load_columns(&of[A], rows.a, column, lanes);
  if (!part->plan->max.strides) return a / sum * b;
  const vreal share = vexp(b * c - load_columns(&of[MAX], rows.a, column, lanes));
  return vselect((vmask)(b * c == -INFINITY), zero, a * share / sum * b);
}

ALWAYS_INLINE void prefetch_term(const tile *part, term rows, tsv_formula formula) {
  if (rows.a == PADDING) return;
  if (formula < TSV_FORMULA_SOFTMAX) {
    prefetch_slice(&part->of[A], rows.a);
    prefetch_slice(&part->of[B], rows.b);
  }
  if (formula == TSV_FORMULA_WINNER) prefetch_slice(&part->of[WINNER], rows.a);
  if (formula >= TSV_FORMULA_SHARE) {
    prefetch_slice(&part->of[MAX], rows.a);
    prefetch_slice(&part->of[SUM], rows.a);
  }
}

/* Calls an ALWAYS_INLINE function with a formula that may be summed as a last, constant argument.
 */
#define WITH_SUMMED_FORMULA(formula, function, ...)                                                \
  ((formula) == TSV_FORMULA_PRODUCT  ? function(__VA_ARGS__, TSV_FORMULA_PRODUCT)                  \
   : (formula) == TSV_FORMULA_WINNER ? function(__VA_ARGS__, TSV_FORMULA_WINNER)                   \
                                     : function(__VA_ARGS__, TSV_FORMULA_SHARE))

/* ---- map_terms ------------------------------------------------------------------------------- */

ALWAYS_INLINE void map_formula(const tile *part, term_list list, int64_t first,
                               tsv_formula formula) {
  const vreal padding = splat(formula == TSV_FORMULA_LOG_SOFTMAX ? -INFINITY : 0);
  for (int64_t k = 0, i = first; k < list.count; k++, i++) {
    const term rows = list.terms[k];
    prefetch_term(part, term_ahead(part, list, k), formula);
    for (int64_t column = 0; column < part->columns; column += LANES)
      store_columns(&part->of[OUT], i, column,
                    rows.a == PADDING ? padding : term_lanes(part, rows, i, i, column, formula),
                    min64(LANES, part->columns - column));
  }
}

static void map_tile(const tile *given, term_list list, int64_t first) {
  const tile part = *given; /* which no store can then change */
  switch (part.plan->formula) {
  case TSV_FORMULA_SOFTMAX: map_formula(&part, list, first, TSV_FORMULA_SOFTMAX); break;
  case TSV_FORMULA_LOG_SOFTMAX: map_formula(&part, list, first, TSV_FORMULA_LOG_SOFTMAX); break;
  case TSV_FORMULA_SOFTMAX_GRAD: map_formula(&part, list, first, TSV_FORMULA_SOFTMAX_GRAD); break;
  case TSV_FORMULA_LOG_SOFTMAX_GRAD:
    map_formula(&part, list, first, TSV_FORMULA_LOG_SOFTMAX_GRAD);
    break;
  default: WITH_SUMMED_FORMULA(part.plan->formula, map_formula, &part, list, first);
  }
}

ALWAYS_INLINE void sum_formula(const tile *part, term_list list, int64_t first, real *sums,
                               tsv_formula formula) {
  for (int64_t k = 0, i = first; k < list.count; k++, i++) {
    prefetch_term(part, term_ahead(part, list, k), formula);
    vreal sum = {0};
    for (int64_t column = 0; list.terms[k].a != PADDING && column < part->columns; column += LANES)
      sum += vselect(first_lanes(part->columns - column),
                     term_lanes(part, list.terms[k], i, i, column, formula), (vreal){0});
    sums[k] = sum_lanes(sum);
  }
}

/* The same for products of dense rows of `dtype`, a constant. */
ALWAYS_INLINE void sum_products(const tile *part, term_list list, real *sums, tsv_dtype dtype) {
  const int64_t columns = part->columns, width = float_width(dtype);
  for (int64_t k = 0; k < list.count; k++) {
    prefetch_term(part, term_ahead(part, list, k), TSV_FORMULA_PRODUCT);
    sums[k] = 0;
    if (list.terms[k].a == PADDING) continue;
    const char *a = element_at(&part->of[A], list.terms[k].a, 0);
    const char *b = element_at(&part->of[B], list.terms[k].b, 0);
    vreal sum = {0};
    int64_t left = columns;
    for (; left >= LANES; left -= LANES, a += LANES * width, b += LANES * width)
      sum += load_dense(dtype, a, LANES) * load_dense(dtype, b, LANES);
    if (left > 0) sum += load_dense(dtype, a, left) * load_dense(dtype, b, left);
    sums[k] = sum_lanes(sum);
  }
}

static bool is_dense(const strip *operand, tsv_dtype dtype) {
  return operand->dtype == dtype && operand->step == float_width(dtype);
}

/* Calls an ALWAYS_INLINE function with a type that computes in `real` as a constant argument. */
#define WITH_STORED_TYPE(dtype, function, ...)                                                     \
  (REAL_BITS == 64 || (dtype) == REAL_DTYPE ? function(__VA_ARGS__, REAL_DTYPE)                    \
   : (dtype) == TSV_FLOAT16                 ? function(__VA_ARGS__, TSV_FLOAT16)                   \
                                            : function(__VA_ARGS__, TSV_BFLOAT16))

/* The tiles' sums are added by Kahan's compensated summation. */
static void dot_tiles(const term_job *job, int64_t result, term_list list, int64_t first) {
  const tsv_terms_plan *plan = job->plan;
  real totals[BATCH_TERMS], excesses[BATCH_TERMS], sums[BATCH_TERMS];
  tile part;
  for (int64_t number = 0; number < job->result_tiles; number++) {
    ISA(find_tile)(job, result * job->result_tiles + number, &part);
    real *into = number == 0 ? totals : sums;
    if (plan->formula == TSV_FORMULA_PRODUCT && is_dense(&part.of[A], plan->dtype) &&
        is_dense(&part.of[B], plan->dtype))
      WITH_STORED_TYPE(plan->dtype, sum_products, &part, list, into);
    else
      WITH_SUMMED_FORMULA(plan->formula, sum_formula, &part, list, first, into);
    for (int64_t k = 0; number > 0 && k < list.count; k++) {
      const real corrected = sums[k] - (number > 1 ? excesses[k] : 0), next = totals[k] + corrected;
      excesses[k] = isfinite(next) ? (next - totals[k]) - corrected : 0;
      totals[k] = next;
    }
    if (number + 1 < job->result_tiles) continue;
    strip results = part.of[OUT];
    results.step = results.row_step;
    for (int64_t k = 0; k < list.count; k += LANES) {
      const int64_t lanes = min64(LANES, list.count - k);
      const vreal total = load_dense(REAL_DTYPE, totals + k, lanes);
      /* Which NaN the loop above keeps depends on a term's place in the batch. */
      const vmask is_number = (vmask)(total == total); /* NOLINT(misc-redundant-expression) */
      store_columns(&results, first, k, vselect(is_number, total, splat(NAN)), lanes);
    }
  }
}

#endif
