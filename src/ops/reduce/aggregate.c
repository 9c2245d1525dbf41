/* aggregate and its two gradients.
 *
 * Term i is x[source_index[i]] * weight[i]. Its gradient is out_grad[index[i]] times its share in
 * the result: 1 in a sum, 1 / count in a mean, 1 or 0 in a maximum, and its softmax in a logsumexp.
 * The gradient of x sums that times the weight by source_index, and the gradient of the weight sums
 * it times x over the axes along which the weight broadcasts. */
#include "ops/reduce/terms.h"

typedef struct aggregation {
  tsv_aggregate_options options;
  int axis;
  view sources, groups; /* x and out, or their gradients */
  view space;           /* of the terms */
  view weight, positions;
  term_index index, source_index;
} aggregation;

static bool has_winners(const aggregation *how) {
  return how->options.reduce == TSV_REDUCE_MAX || how->options.reduce == TSV_REDUCE_MIN;
}

/* Reads the options, and narrows `types` to those that their reduction takes. */
static tsv_status read_options(const operation *op, const tsv_aggregate_options *given,
                               aggregation *how, dtype_set *types) {
  tsv_aggregate_options *options = &how->options;
  TSV_TRY(read_struct(op->call.operation, "options", given, options, sizeof *options));
  TSV_TRY(check_negative_rule(op, options->negative));
  TSV_TRY(check_not_negative(op, "count", options->count));
  switch (options->reduce) {
  case TSV_REDUCE_SUM: break;
  case TSV_REDUCE_MEAN: *types &= FLOAT_TYPES; break;
  case TSV_REDUCE_MAX:
  case TSV_REDUCE_MIN: *types &= ~COMPLEX_TYPES; break;
  case TSV_REDUCE_LOGSUMEXP: *types &= SOFTMAX_TYPES; break;
  default:
    return REFUSE(op, TSV_ERROR_VALUE, "reduce is %d; it must be sum, mean, max, min or logsumexp",
                  (int)options->reduce);
  }
  return TSV_OK;
}

static dtype_set weight_types(tsv_dtype dtype) {
  return ONLY(part_type(dtype)) | ONLY(computing_type(dtype));
}

/* Gives a weight, or its gradient, the rank of the terms. */
static tsv_status align_weight(const operation *op, const aggregation *how, view *weight) {
  if (!weight->present) return TSV_OK;
  const int64_t count = how->space.shape[how->axis];
  if (weight->rank == 1) {
    if (weight->count != count && weight->count != 1)
      return REFUSE(op, TSV_ERROR_VALUE,
                    "%s has shape %s; a 1-D one must broadcast to the %" PRId64 " terms",
                    weight->name, SHAPE_TEXT(weight), count);
    for (int axis = how->axis + 1; axis < how->space.rank; axis++)
      append_unit_axis(weight);
  }
  TSV_TRY(tsv_check_broadcast(op, weight, &how->space));
  const int rank = how->space.rank;
  for (int axis = rank - 1; axis >= 0; axis--) {
    const int64_t extent = extent_within(weight, rank, axis);
    weight->strides[axis] = stride_within(weight, rank, axis);
    weight->shape[axis] = extent;
  }
  weight->rank = rank;
  return TSV_OK;
}

static int64_t count_terms(const aggregation *how) {
  const view *index = &how->index.values, *source_index = &how->source_index.values;
  if (!source_index->present) return how->sources.shape[how->axis];
  if (!is_grouped(index)) return index->count;
  return is_grouped(source_index) ? how->options.count : source_index->count;
}

/* After `sources`, `groups` and `positions`. */
static tsv_status read_terms(operation *op, const DLTensor *index, int axis, aggregation *how) {
  const tsv_aggregate_options *options = &how->options;
  const view *sources = &how->sources, *groups = &how->groups;
  TSV_TRY(tsv_check_axis(op, sources, &axis));
  TSV_TRY(tsv_check_rank(op, groups, sources->rank));
  how->axis = axis;
  TSV_TRY(tsv_reshaped(op, sources, sources->dtype, axis, groups->shape[axis], &how->space));
  TSV_TRY(tsv_check_shape(op, groups, how->space.rank, how->space.shape));
  TSV_TRY(tsv_check_shape(op, &how->positions, groups->rank, groups->shape));
  if (how->positions.present && !has_winners(how))
    return REFUSE(op, TSV_ERROR_VALUE, "positions is given, but only max and min have positions");

  TSV_TRY(
      tsv_read_term_index(op, "index", index, groups->shape[axis], options->negative, &how->index));
  tsv_absent_view(&how->source_index.values);
  if (options->source_index)
    TSV_TRY(tsv_read_term_index(op, "source_index", options->source_index, sources->shape[axis],
                                options->negative, &how->source_index));
  const int64_t count = count_terms(how);
  if (options->count != 0 && options->count != count)
    return REFUSE(op, TSV_ERROR_VALUE, "count is %" PRId64 ", but there are %" PRId64 " terms",
                  options->count, count);
  TSV_TRY(tsv_check_term_count(op, &how->index, count));
  TSV_TRY(tsv_check_term_count(op, &how->source_index, count));
  TSV_TRY(tsv_reshaped(op, sources, sources->dtype, axis, count, &how->space));
  TSV_TRY(start_threads_for(op, how->space.count));

  TSV_TRY(tsv_optional_input(op, "weight", options->weight, weight_types(sources->dtype),
                             &how->weight));
  return align_weight(op, how, &how->weight);
}

static tsv_status separate_terms(operation *op, aggregation *how, const view *out) {
  TSV_TRY(separate(op, &how->weight, out));
  TSV_TRY(separate(op, &how->index.values, out));
  return separate(op, &how->source_index.values, out);
}

/* Gives a view one more axis: that of the two parts, if it is complex. */
static void append_parts(view *tensor) {
  if (!tensor->present) return;
  append_unit_axis(tensor);
  if (!is_one_of(tensor->dtype, COMPLEX_TYPES)) return;
  for (int axis = 0; axis < tensor->rank; axis++)
    tensor->strides[axis] *= 2;
  tensor->shape[tensor->rank - 1] = 2;
  tensor->strides[tensor->rank - 1] = tensor->count > 0;
  tensor->count *= 2;
  tensor->dtype = part_type(tensor->dtype);
  tensor->width /= 2;
}

/* Weights are real, so complex terms reduce part by part. Returns whether they were complex. */
static bool split_complex(aggregation *how) {
  if (!is_one_of(how->space.dtype, COMPLEX_TYPES)) return false;
  append_parts(&how->sources);
  append_parts(&how->groups);
  append_parts(&how->space);
  append_parts(&how->weight);
  return true;
}

static terms forward_terms(aggregation *how, const view *x) {
  return (terms){.formula = TSV_FORMULA_PRODUCT,
                 .space = &how->space,
                 .axis = how->axis,
                 .a_index = &how->source_index,
                 .other_index = &how->index,
                 .a = x,
                 .b = &how->weight};
}

static tsv_status aggregate(operation *op, const DLTensor *x, const DLTensor *index, int axis,
                            const tsv_aggregate_options *options, const DLTensor *out,
                            const DLTensor *positions) {
  aggregation how;
  dtype_set types = ADDED_TYPES;
  TSV_TRY(read_options(op, options, &how, &types));
  TSV_TRY(tsv_input(op, "x", x, types, &how.sources));
  TSV_TRY(tsv_output(op, "out", out, ONLY(how.sources.dtype), &how.groups));
  TSV_TRY(tsv_optional_output(op, "positions", positions, ONLY(TSV_INT64), &how.positions));
  TSV_TRY(read_terms(op, index, axis, &how));
  TSV_TRY(tsv_check_apart(op, &how.groups, &how.positions));
  const view *const outputs[] = {&how.groups, &how.positions};
  for (int k = 0; k < 2; k++) {
    TSV_TRY(separate(op, &how.sources, outputs[k]));
    TSV_TRY(separate_terms(op, &how, outputs[k]));
  }
  split_complex(&how);
  const terms products = forward_terms(&how, &how.sources);
  return tsv_reduce_terms(op, &products, how.options.reduce, &how.groups, &how.positions);
}

tsv_status tsv_aggregate(const tsv_context *context, const DLTensor *x, const DLTensor *index,
                         int axis, const tsv_aggregate_options *options, const DLTensor *out,
                         const DLTensor *positions) {
  operation op;
  TSV_TRY(tsv_begin(&op, "aggregate", context));
  return tsv_end(&op, aggregate(&op, x, index, axis, options, out, positions));
}

/* ---- Gradients ------------------------------------------------------------------------------- */

/* What the terms' shares need to know of each group. Either may be absent. */
typedef struct group_tables {
  view max, sum;
} group_tables;

/* Gives `result` the shape of one number for each term, in the computing type. */
static tsv_status one_for_each_term(const operation *op, const aggregation *how, view *result) {
  tsv_immediate_view(result, computing_type(how->space.dtype), NULL);
  while (result->rank < how->space.rank)
    append_unit_axis(result);
  return tsv_reshaped(op, result, result->dtype, how->axis, how->space.shape[how->axis], result);
}

static tsv_status count_groups(operation *op, aggregation *how, view *counts) {
  view space;
  TSV_TRY(one_for_each_term(op, how, &space));
  TSV_TRY(tsv_group_table(op, &space, how->axis, how->index.size, counts));
  const bool may_skip =
      is_grouped(&how->source_index.values) || how->options.negative == TSV_NEGATIVE_SKIP;
  const terms ones = {.formula = TSV_FORMULA_PRODUCT,
                      .space = &space,
                      .axis = how->axis,
                      .a_index = may_skip ? &how->source_index : NULL,
                      .other_index = &how->index,
                      .named_only = true};
  return tsv_reduce_terms(op, &ones, TSV_REDUCE_SUM, counts, NULL);
}

/* The terms' gradients, but for the operands that the caller adds. A logsumexp's maxima and sums
 * are found anew, since exp(term - out) would magnify the rounding of a large `out`. */
static tsv_status term_gradients(operation *op, aggregation *how, const view *x,
                                 group_tables *tables, terms *result) {
  tsv_absent_view(&tables->max);
  tsv_absent_view(&tables->sum);
  *result = (terms){.formula = has_winners(how) ? TSV_FORMULA_WINNER : TSV_FORMULA_PRODUCT,
                    .space = &how->space,
                    .axis = how->axis,
                    .a_index = &how->index,
                    .other_index = &how->source_index,
                    .a = &how->groups,
                    .winner = &how->positions,
                    .max = &tables->max,
                    .sum = &tables->sum};
  if (how->options.reduce == TSV_REDUCE_SUM || has_winners(how)) return TSV_OK;
  result->formula = TSV_FORMULA_SHARE;
  if (how->options.reduce == TSV_REDUCE_MEAN) return count_groups(op, how, &tables->sum);
  TSV_TRY(tsv_group_table(op, &how->space, how->axis, how->index.size, &tables->max));
  TSV_TRY(tsv_group_table(op, &how->space, how->axis, how->index.size, &tables->sum));
  terms products = forward_terms(how, x);
  products.named_only = true;
  return tsv_reduce_terms(op, &products, TSV_REDUCE_LOGSUMEXP, &tables->max, &tables->sum);
}

static tsv_status read_upstream(operation *op, const DLTensor *out_grad, const DLTensor *positions,
                                const tsv_aggregate_options *options, aggregation *how) {
  dtype_set types = ADDED_TYPES & FLOAT_TYPES;
  TSV_TRY(read_options(op, options, how, &types));
  TSV_TRY(tsv_input(op, "out_grad", out_grad, types, &how->groups));
  return (has_winners(how) ? tsv_input : tsv_optional_input)(op, "positions", positions,
                                                             ONLY(TSV_INT64), &how->positions);
}

static tsv_status separate_upstream(operation *op, aggregation *how, view *x, const view *out) {
  TSV_TRY(separate(op, x, out));
  TSV_TRY(separate(op, &how->groups, out));
  TSV_TRY(separate(op, &how->positions, out));
  return separate_terms(op, how, out);
}

static bool has_one_weight_a_term(const aggregation *how) {
  return !how->weight.present || how->weight.count == how->weight.shape[how->axis];
}

/* Divides each term's weight by the size of its group, so that a mean's gradient is a plain
 * weighted sum, with one division for each term and not for each element. */
static tsv_status divide_weights(operation *op, const aggregation *how, terms *gradients,
                                 view *weights) {
  TSV_TRY(one_for_each_term(op, how, weights));
  TSV_TRY(tsv_move_to_scratch(op, weights));
  view space = *weights;
  space.dtype = how->space.dtype;
  const terms quotients = {.formula = TSV_FORMULA_SHARE,
                           .space = &space,
                           .axis = how->axis,
                           .a_index = gradients->a_index,
                           .b = &how->weight,
                           .sum = gradients->sum};
  gradients->formula = TSV_FORMULA_PRODUCT;
  gradients->b = weights;
  gradients->sum = NULL;
  return tsv_map_terms(op, &quotients, weights);
}

static tsv_status aggregate_grad(operation *op, const DLTensor *out_grad, const DLTensor *x_tensor,
                                 const DLTensor *index, const DLTensor *positions, int axis,
                                 const tsv_aggregate_options *options, const DLTensor *x_grad) {
  aggregation how;
  view x, weights;
  TSV_TRY(read_upstream(op, out_grad, positions, options, &how));
  const bool reads_x = how.options.reduce == TSV_REDUCE_LOGSUMEXP;
  TSV_TRY(tsv_output(op, "x_grad", x_grad, ONLY(how.groups.dtype), &how.sources));
  TSV_TRY(
      (reads_x ? tsv_input : tsv_optional_input)(op, "x", x_tensor, ONLY(how.groups.dtype), &x));
  TSV_TRY(tsv_check_shape(op, &x, how.sources.rank, how.sources.shape));
  if (!reads_x) tsv_absent_view(&x);
  TSV_TRY(read_terms(op, index, axis, &how));
  TSV_TRY(separate_upstream(op, &how, &x, &how.sources));
  split_complex(&how);

  group_tables tables;
  terms gradients;
  TSV_TRY(term_gradients(op, &how, &x, &tables, &gradients));
  gradients.b = &how.weight;
  gradients.c = &x;
  if (!how.source_index.values.present) return tsv_map_terms(op, &gradients, &how.sources);
  if (how.options.reduce == TSV_REDUCE_MEAN && has_one_weight_a_term(&how))
    TSV_TRY(divide_weights(op, &how, &gradients, &weights));
  return tsv_reduce_terms(op, &gradients, TSV_REDUCE_SUM, &how.sources, NULL);
}

tsv_status tsv_aggregate_grad(const tsv_context *context, const DLTensor *out_grad,
                              const DLTensor *x, const DLTensor *index, const DLTensor *positions,
                              int axis, const tsv_aggregate_options *options,
                              const DLTensor *x_grad) {
  operation op;
  TSV_TRY(tsv_begin(&op, "aggregate_grad", context));
  return tsv_end(&op, aggregate_grad(&op, out_grad, x, index, positions, axis, options, x_grad));
}

/* For a weight that all terms share: their gradients are summed in the computing type, and then
 * rounded by a formula that only copies. */
static tsv_status sum_over_terms(operation *op, const terms *gradients, const view *weight_grad) {
  const int axis = gradients->axis;
  const tsv_dtype computing = computing_type(weight_grad->dtype);
  view each, total;
  TSV_TRY(tsv_reshaped(op, weight_grad, computing, axis, gradients->space->shape[axis], &each));
  TSV_TRY(tsv_move_to_scratch(op, &each));
  TSV_TRY(tsv_map_terms(op, gradients, &each));
  if (weight_grad->dtype == computing) return tsv_run_sum(op, &each, weight_grad);
  TSV_TRY(tsv_group_table(op, weight_grad, axis, 1, &total));
  TSV_TRY(tsv_run_sum(op, &each, &total));
  const terms copy = {
      .formula = TSV_FORMULA_PRODUCT, .space = weight_grad, .axis = axis, .b = &total};
  return tsv_map_terms(op, &copy, weight_grad);
}

static tsv_status aggregate_weight_grad(operation *op, const DLTensor *out_grad, const DLTensor *x,
                                        const DLTensor *index, const DLTensor *positions, int axis,
                                        const tsv_aggregate_options *options,
                                        const DLTensor *weight_grad_tensor) {
  aggregation how;
  view weight_grad;
  TSV_TRY(read_upstream(op, out_grad, positions, options, &how));
  TSV_TRY(tsv_input(op, "x", x, ONLY(how.groups.dtype), &how.sources));
  TSV_TRY(tsv_output(op, "weight_grad", weight_grad_tensor, weight_types(how.groups.dtype),
                     &weight_grad));
  TSV_TRY(read_terms(op, index, axis, &how));
  TSV_TRY(align_weight(op, &how, &weight_grad));
  if (how.options.reduce != TSV_REDUCE_LOGSUMEXP) tsv_absent_view(&how.weight);
  TSV_TRY(separate_upstream(op, &how, &how.sources, &weight_grad));
  if (split_complex(&how)) append_parts(&weight_grad);

  group_tables tables;
  terms gradients;
  TSV_TRY(term_gradients(op, &how, &how.sources, &tables, &gradients));
  gradients.b = &how.sources;
  gradients.c = &how.weight;
  if (weight_grad.shape[how.axis] < how.space.shape[how.axis] && how.space.count > 0)
    return sum_over_terms(op, &gradients, &weight_grad);
  return tsv_map_terms(op, &gradients, &weight_grad);
}

tsv_status tsv_aggregate_weight_grad(const tsv_context *context, const DLTensor *out_grad,
                                     const DLTensor *x, const DLTensor *index,
                                     const DLTensor *positions, int axis,
                                     const tsv_aggregate_options *options,
                                     const DLTensor *weight_grad) {
  operation op;
  TSV_TRY(tsv_begin(&op, "aggregate_weight_grad", context));
  return tsv_end(
      &op, aggregate_weight_grad(&op, out_grad, x, index, positions, axis, options, weight_grad));
}
