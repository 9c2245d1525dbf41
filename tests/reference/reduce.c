/* aggregate, its gradients and index_dot. Each writes out all of its terms. */
#include "terms.h"

#include <stdlib.h>

/* An aggregate of real numbers. Each array of cells has a line along the axis for each column. */
typedef struct problem {
  ref_aggregation how;
  tsv_dtype dtype;
  ref_shape shape; /* of the terms */
  int64_t count, columns, sources, size;
  int64_t *source, *group;
  int64_t *counted; /* the group of each term that is not left out */
  ref_groups groups;
  ref_cell *x, *weight, *terms; /* each as long as the terms; x is gathered already */
} problem;

/* With the rank of the terms, which may have one more axis for the parts of a complex number. */
static ref_tensor aligned_weight(ref_tensor weight, int axis, int rank, int parts_rank) {
  const int appended = (weight.shape.rank == 1 ? rank - axis - 1 : 0) + parts_rank - rank;
  for (int k = 0; k < appended; k++) {
    weight.steps[weight.shape.rank] = 0;
    weight.shape.extents[weight.shape.rank++] = 1;
  }
  return weight;
}

/* `x` gives the shape and type; its values are read if `reads_x`. */
static problem open_problem(const ref_tensor *x, bool reads_x, const ref_aggregation *how,
                            int64_t size) {
  const int axis = how->axis;
  const ref_tensor parts = ref_parts(x);
  const ref_shape slice = ref_without_axis(parts.shape, axis);
  problem p = {*how,
               parts.dtype,
               parts.shape,
               how->index->shape.extents[0],
               ref_count(&slice),
               .sources = x->shape.extents[axis],
               .size = size};
  p.shape.extents[axis] = p.count;
  p.source = ref_slices(how->source_index, p.count, p.sources, how->negative);
  p.group = ref_slices(how->index, p.count, size, how->negative);
  p.counted = ref_allocate(p.count, sizeof *p.counted);
  const bool is_float = ref_is_float(p.dtype);
  for (int64_t i = 0; i < p.count; i++)
    p.counted[i] = p.source[i] >= 0 || (p.source[i] == REF_BAD && is_float) ? p.group[i] : -1;
  p.groups = ref_group(p.counted, p.count);

  ref_tensor weight;
  if (how->weight) weight = aligned_weight(*how->weight, axis, x->shape.rank, parts.shape.rank);
  p.weight = ref_lines(how->weight ? &weight : NULL, &p.shape, axis);
  ref_cell *table = ref_lines(reads_x ? &parts : NULL, &parts.shape, axis);
  p.x = ref_allocate(p.count * p.columns, sizeof *p.x);
  p.terms = ref_allocate(p.count * p.columns, sizeof *p.terms);
  for (int64_t k = 0; k < p.count * p.columns; k++) {
    const int64_t source = p.source[k % p.count];
    if (source == REF_BAD && is_float) p.terms[k].real = NAN;
    if (source < 0) continue;
    p.x[k] = table[k / p.count * p.sources + source];
    p.terms[k] = how->weight ? ref_multiply(p.x[k], p.weight[k], p.dtype) : p.x[k];
  }
  free(table);
  return p;
}

static void close_problem(problem *p) {
  void *const arrays[] = {p->source, p->group,  p->counted, p->groups.positions,
                          p->x,      p->weight, p->terms};
  for (size_t k = 0; k < sizeof arrays / sizeof *arrays; k++)
    free(arrays[k]);
}

static void store_lines(const ref_cell *cells, int axis, ref_result *out) {
  const ref_tensor parts = ref_parts(&out->exact);
  ref_cursor to = ref_walk_rows(&parts, &parts.shape, axis);
  out->any_nan = ref_is_float(parts.dtype);
  for (int64_t k = 0, count = ref_count(&parts.shape); k < count; k++)
    if (out->any_nan)
      ref_store(ref_next(&to), parts.dtype, cells[k].real);
    else
      ref_store_integer(ref_next(&to), parts.dtype, cells[k].whole);
}

static void store_ranges(const ref_range *lines, int axis, ref_result *out) {
  const ref_tensor ranges = ref_add_ranges(out);
  ref_cursor to = ref_walk_rows(&ranges, &ranges.shape, axis);
  for (int64_t k = 0, count = ref_count(&ranges.shape); k < count; k++)
    ref_put_range(&to, lines[k]);
}

/* index_add of the terms into `size` zeros, left in the adding type. */
static ref_cell *add_terms(const problem *p, const ref_cell *terms, const ref_tensor *index,
                           int64_t size) {
  const tsv_dtype adding = ref_is_float(p->dtype) ? ref_computing_type(p->dtype) : TSV_INT64;
  const size_t width = (size_t)ref_width(adding);
  const ref_shape from_shape = {2, {p->columns, p->count}}, to_shape = {2, {p->columns, size}};
  ref_result from = {
      .exact = ref_dense(ref_allocate(p->columns * p->count, width), adding, &from_shape)};
  ref_result to = {.exact = ref_dense(ref_allocate(p->columns * size, width), adding, &to_shape)};
  store_lines(terms, 1, &from);
  ref_index_add(NULL, &(ref_indexing){index, 1, p->how.negative, 1}, &from.exact, &to);
  ref_cell *sums = ref_lines(&to.exact, &to_shape, 1);
  free(from.exact.data);
  free(to.exact.data);
  return sums;
}

static int64_t *group_sizes(const problem *p) {
  int64_t *sizes = ref_allocate(p->size, sizeof *sizes);
  for (int64_t k = 0; k < p->groups.count; k++)
    sizes[p->group[p->groups.positions[k]]]++;
  return sizes;
}

/* OpenCL may divide with an error of 2.5 units in the last place. */
static double quotient_error(double quotient, tsv_dtype dtype) {
  return 3 * ref_epsilon(dtype) * (fabs(quotient) + ref_underflow(dtype));
}

/* ---- Forward --------------------------------------------------------------------------------- */

static void means(const problem *p, ref_result *out) {
  ref_cell *sums = add_terms(p, p->terms, p->how.index, p->size);
  int64_t *sizes = group_sizes(p);
  ref_range *ranges = ref_allocate(p->columns * p->size, sizeof *ranges);
  for (int64_t k = 0; k < p->columns * p->size; k++) {
    if (sizes[k % p->size] == 0) continue;
    const double mean = sums[k].real / (double)sizes[k % p->size];
    ranges[k] = ref_within(mean, quotient_error(mean, p->dtype));
  }
  store_ranges(ranges, p->how.axis, out);
  free(ranges);
  free(sizes);
  free(sums);
}

static bool beats(const problem *p, ref_cell later, ref_cell best) {
  const ref_cell high = p->how.reduce == TSV_REDUCE_MAX ? later : best;
  const ref_cell low = p->how.reduce == TSV_REDUCE_MAX ? best : later;
  if (p->dtype == TSV_UINT64) return (uint64_t)high.whole > (uint64_t)low.whole;
  if (!ref_is_float(p->dtype)) return high.whole > low.whole;
  return !isnan(best.real) && (isnan(later.real) || high.real > low.real);
}

static void winners(const problem *p, ref_result *out, ref_result *positions) {
  ref_cell *best = ref_allocate(p->columns * p->size, sizeof *best);
  ref_cell *winner = ref_allocate(p->columns * p->size, sizeof *winner);
  for (int64_t k = 0; k < p->columns * p->size; k++)
    winner[k].whole = -1;
  for (int64_t k = 0; k < p->columns * p->count; k++) {
    const int64_t i = k % p->count, own = k / p->count * p->size + p->counted[i];
    if (p->counted[i] < 0 || (winner[own].whole >= 0 && !beats(p, p->terms[k], best[own])))
      continue;
    best[own] = p->terms[k];
    winner[own].whole = i;
  }
  store_lines(best, p->how.axis, out);
  if (positions) store_lines(winner, p->how.axis, positions);
  free(winner);
  free(best);
}

/* Each group's logsumexp, or else each term's softmax within its group. */
static ref_range *by_rows(const problem *p, bool of_groups) {
  const int64_t length = of_groups ? p->size : p->count;
  ref_range *ranges = ref_allocate(p->columns * length, sizeof *ranges);
  for (int64_t k = 0; of_groups && k < p->columns * length; k++)
    ranges[k] = ref_exactly(-INFINITY);
  for (int64_t column = 0; column < p->columns; column++) {
    for (int64_t begin = 0, end; begin < p->groups.count; begin = end) {
      end = ref_group_end(&p->groups, begin);
      const int64_t *members = p->groups.positions + begin;
      const ref_tensor own =
          ref_members(p->terms + column * p->count, members, end - begin, p->dtype);
      ref_result row = {.exact = own};
      row.exact.shape.rank = !of_groups;
      (of_groups ? ref_logsumexp : ref_softmax)(&own, NULL, 0, &row);
      for (int64_t k = 0; k < (of_groups ? 1 : end - begin); k++)
        ranges[column * length + (of_groups ? p->group[members[0]] : members[k])] = row.ranges[k];
      free(row.ranges);
      free(own.data);
    }
  }
  return ranges;
}

void ref_aggregate(const ref_tensor *x, const ref_aggregation *how, ref_result *out,
                   ref_result *positions) {
  problem p = open_problem(x, true, how, out->exact.shape.extents[how->axis]);
  if (how->reduce == TSV_REDUCE_SUM) {
    ref_cell *sums = add_terms(&p, p.terms, how->index, p.size);
    store_lines(sums, how->axis, out);
    free(sums);
  } else if (how->reduce == TSV_REDUCE_MEAN) {
    means(&p, out);
  } else if (how->reduce == TSV_REDUCE_LOGSUMEXP) {
    ref_range *ranges = by_rows(&p, true);
    store_ranges(ranges, how->axis, out);
    free(ranges);
  } else {
    winners(&p, out, positions);
  }
  close_problem(&p);
}

/* ---- Gradients ------------------------------------------------------------------------------- */

/* An infinite error means that nothing is promised. */
typedef struct estimate {
  double value, error;
} estimate;

/* Each term's gradient, times its entry in `factors`. */
static estimate *term_gradients(const problem *p, const ref_tensor *out_grad,
                                const ref_tensor *positions, const ref_cell *factors) {
  const tsv_reduce reduce = p->how.reduce;
  const ref_tensor parts = ref_parts(out_grad);
  ref_cell *upstream = ref_lines(&parts, &parts.shape, p->how.axis);
  ref_cell *winner = ref_lines(positions, &parts.shape, p->how.axis);
  ref_range *shares = reduce == TSV_REDUCE_LOGSUMEXP ? by_rows(p, false) : NULL;
  int64_t *sizes = group_sizes(p);
  bool *has_bad_source = ref_allocate(p->size, sizeof *has_bad_source);
  for (int64_t i = 0; i < p->count; i++)
    if (p->source[i] == REF_BAD && p->group[i] >= 0) has_bad_source[p->group[i]] = true;

  estimate *gradients = ref_allocate(p->columns * p->count, sizeof *gradients);
  for (int64_t k = 0; k < p->columns * p->count; k++) {
    const int64_t i = k % p->count, group = p->group[i], own = k / p->count * p->size + group;
    if (group == REF_BAD || p->source[i] == REF_BAD) gradients[k].value = NAN;
    if (group < 0 || p->source[i] < 0 || (positions && winner[own].whole != i)) continue;
    const double product = upstream[own].real * factors[k].real;
    const double tiny = ref_underflow(p->dtype) * (1 + fabs(upstream[own].real)) *
                        (1 + fabs(factors[k].real)); /* what an underflow on the way may lose */
    if (reduce == TSV_REDUCE_MEAN) {
      const double value = product / (double)sizes[group];
      const double error = 2 * quotient_error(value, p->dtype) + tiny;
      gradients[k] = (estimate){value, has_bad_source[group] ? INFINITY
                                       : isfinite(value)     ? error
                                                             : 0};
    } else if (!shares) {
      gradients[k].value = ref_multiply(upstream[own], factors[k], p->dtype).real;
    } else if (p->terms[k].real != -INFINITY) {
      const double value = product * (shares[k].low + shares[k].high) / 2;
      const double error = fabs(product) * (shares[k].high - shares[k].low) / 2 +
                           quotient_error(value, p->dtype) + tiny;
      gradients[k] = (estimate){value, isfinite(value) ? error : 0};
    }
  }
  void *const arrays[] = {has_bad_source, sizes, shares, winner, upstream};
  for (size_t k = 0; k < sizeof arrays / sizeof *arrays; k++)
    free(arrays[k]);
  return gradients;
}

typedef struct total {
  ref_sum sum;
  double error;
} total;

static void add_estimate(total *to, estimate more) {
  ref_add(&to->sum, more.value);
  to->error += more.error;
}

static ref_range range_of(const total *of, tsv_dtype dtype) {
  if (isinf(of->error)) return REF_UNSPECIFIED;
  return ref_within(ref_total(&of->sum), of->error + ref_sum_error(&of->sum, dtype));
}

void ref_aggregate_grad(const ref_tensor *out_grad, const ref_tensor *x,
                        const ref_tensor *positions, const ref_aggregation *how,
                        ref_result *x_grad) {
  const bool reads_x = how->reduce == TSV_REDUCE_LOGSUMEXP;
  problem p =
      open_problem(reads_x ? x : &x_grad->exact, reads_x, how, out_grad->shape.extents[how->axis]);
  estimate *gradients = term_gradients(&p, out_grad, positions, p.weight);
  if (reads_x || how->reduce == TSV_REDUCE_MEAN) {
    total *totals = ref_allocate(p.columns * p.sources, sizeof *totals);
    ref_range *ranges = ref_allocate(p.columns * p.sources, sizeof *ranges);
    for (int64_t k = 0; k < p.columns * p.count; k++)
      if (p.source[k % p.count] >= 0)
        add_estimate(&totals[k / p.count * p.sources + p.source[k % p.count]], gradients[k]);
    for (int64_t k = 0; k < p.columns * p.sources; k++)
      ranges[k] = range_of(&totals[k], p.dtype);
    store_ranges(ranges, how->axis, x_grad);
    free(ranges);
    free(totals);
  } else {
    for (int64_t k = 0; k < p.columns * p.count; k++)
      p.terms[k].real = gradients[k].value;
    ref_cell *sums =
        how->source_index ? add_terms(&p, p.terms, how->source_index, p.sources) : NULL;
    store_lines(sums ? sums : p.terms, how->axis, x_grad);
    free(sums);
  }
  free(gradients);
  close_problem(&p);
}

/* Sums the terms' gradients times x down to `summed`, the shape of `out` with the terms' rank. */
static void sum_down(const problem *p, const ref_tensor *out_grad, const ref_tensor *positions,
                     const ref_shape *summed, ref_result *out) {
  estimate *gradients = term_gradients(p, out_grad, positions, p->x);
  const int64_t results = ref_count(summed);
  total *totals = ref_allocate(results, sizeof *totals);
  char *numbers = ref_allocate(results, 1); /* whose addresses number the results */
  const ref_tensor numbered = ref_dense(numbers, TSV_UINT8, summed);
  ref_cursor to = ref_walk_rows(&numbered, &p->shape, p->how.axis);
  for (int64_t k = 0; k < p->columns * p->count; k++)
    add_estimate(&totals[ref_next(&to) - numbers], gradients[k]);
  ref_add_ranges(out);
  for (int64_t k = 0; k < results; k++)
    out->ranges[k] = range_of(&totals[k], p->dtype);
  free(numbers);
  free(totals);
  free(gradients);
}

void ref_aggregate_weight_grad(const ref_tensor *out_grad, const ref_tensor *x,
                               const ref_tensor *positions, const ref_aggregation *how,
                               ref_result *weight_grad) {
  problem p = open_problem(x, true, how, out_grad->shape.extents[how->axis]);
  const ref_tensor summed =
      aligned_weight(weight_grad->exact, how->axis, x->shape.rank, p.shape.rank);
  sum_down(&p, out_grad, positions, &summed.shape, weight_grad);
  close_problem(&p);
}

/* The gradient of the weight of a sum of b's slices, with `a` as the upstream gradient. */
void ref_index_dot(const ref_tensor *a, const ref_tensor *a_index, const ref_tensor *b,
                   const ref_tensor *b_index, tsv_negative negative, ref_result *out) {
  const ref_aggregation how = {.index = a_index, .source_index = b_index, .negative = negative};
  problem p = open_problem(b, true, &how, a->shape.extents[0]);
  ref_shape summed = p.shape;
  summed.extents[summed.rank - 1] = 1;
  if (ref_is_float(p.dtype)) {
    sum_down(&p, a, NULL, &summed, out);
  } else {
    const int64_t length = ref_row_length(&a->shape);
    ref_cell *as = ref_lines(a, &a->shape, 0),
             *sums = ref_allocate(ref_count(&summed), sizeof *sums);
    for (int64_t k = 0; k < p.columns * p.count; k++) {
      const int64_t i = k % p.count, column = k / p.count;
      if (p.counted[i] < 0) continue;
      ref_cell *sum = &sums[column / length * p.count + i];
      const ref_cell product = ref_multiply(as[column * p.size + p.group[i]], p.x[k], p.dtype);
      sum->whole = (int64_t)((uint64_t)sum->whole + (uint64_t)product.whole);
    }
    store_lines(sums, 0, out);
    free(sums);
    free(as);
  }
  close_problem(&p);
}
