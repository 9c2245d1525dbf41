/* Reductions by index. The library takes 1-D indices, so the axes that an index of any other rank
 * stands for are merged here. */
#include "extension.h"

/* The index of a call, whose axes start at `axis` in each tensor that has a slice for each term. */
typedef struct term_axes {
  py_index index;
  int axis;
} term_axes;

/* `rank` is that of a tensor with one axis in place of the index's. */
static int axis_within(py_call *call, int parameter, int rank) {
  const int axis = py_axis(call, parameter, 0);
  if (axis < -rank || axis >= rank)
    py_fail(call, PyExc_ValueError, "axis is %d; for a rank of %d, it must be in [%d, %d)", axis,
            rank, -rank, rank);
  return call->failed ? 0 : axis < 0 ? axis + rank : axis;
}

/* `shape` with `added` in place of `removed` axes from `axis` on. */
static py_shape spliced(py_call *call, py_shape shape, int axis, int removed, py_shape added) {
  py_shape result = {.rank = shape.rank - removed + added.rank};
  if (result.rank > TSV_MAX_RANK)
    py_fail(call, PyExc_ValueError, "the terms have rank %d, but at most %d is allowed",
            result.rank, TSV_MAX_RANK);
  if (call->failed) return (py_shape){0};
  for (int k = 0; k < result.rank; k++)
    result.extents[k] = k < axis                ? shape.extents[k]
                        : k < axis + added.rank ? added.extents[k - axis]
                                                : shape.extents[k - added.rank + removed];
  return result;
}

/* The rank of `tensor`, which has a slice for each term, once the index's axes are merged. */
static int merged_rank(py_call *call, const char *name, int rank, const py_index *index) {
  if (rank < index->shape.rank)
    py_fail(call, PyExc_ValueError, "%s has rank %d, but must have the %d axes of index", name,
            rank, index->shape.rank);
  return rank - index->shape.rank + 1;
}

static void check_term_axes(py_call *call, int parameter, const DLTensor *tensor,
                            const term_axes *terms) {
  const py_shape own = py_shape_of(tensor), index = terms->index.shape;
  if (own.rank < terms->axis + index.rank)
    py_fail(call, PyExc_ValueError, "%U has rank %d, too low for the index on axis %d",
            call->operation->names[parameter], own.rank, terms->axis);
  spliced(call, own, terms->axis, index.rank, (py_shape){.rank = 1}); /* checks the merged rank */
  const py_shape wanted = spliced(call, own, terms->axis, index.rank, index);
  if (!call->failed && !py_same_shape(&own, &wanted))
    py_fail_shape(call, parameter, tensor, "the index asks for", &wanted);
}

/* An input with a slice for each term, as the library takes it. */
static const DLTensor *terms_input(py_call *call, int parameter, const DLTensor *tensor,
                                   const term_axes *terms, py_view *view) {
  check_term_axes(call, parameter, tensor, terms);
  if (call->failed) return &py_placeholder;
  return py_merged_input(call, tensor, terms->axis, terms->index.shape.rank, view);
}

/* The same for a result. Unless `out` has such a view, the library writes a temporary. */
typedef struct terms_output {
  const DLTensor *merged, *out; /* `out` is NULL if there is no temporary */
  py_view view, temporary;
} terms_output;

static bool is_half(const DLTensor *tensor) {
  return py_dtype_of(tensor) == TSV_FLOAT16 || py_dtype_of(tensor) == TSV_BFLOAT16;
}

/* `out` may lack what `shape` has on the index's axes, and is then summed over those. The terms of
 * a 16-bit sum are kept in float32, so that only the sum is rounded. */
static void open_output(py_call *call, const DLTensor *out, const py_shape *shape,
                        const term_axes *terms, terms_output *result) {
  const py_shape own = py_shape_of(out);
  const int axes = terms->index.shape.rank;
  result->out = NULL;
  result->merged = &py_placeholder;
  if (call->failed) return;
  result->merged =
      py_same_shape(&own, shape) ? py_merged_view(out, terms->axis, axes, &result->view) : NULL;
  if (result->merged) return;
  result->out = out;
  DLTensor like = *out;
  if (is_half(out) && !py_same_shape(&own, shape)) like.dtype = tsv_dtype_to_dlpack(TSV_FLOAT32);
  py_temporary_like(call, &like, shape, &result->temporary);
  result->merged =
      py_merged_input(call, &result->temporary.tensor, terms->axis, axes, &result->view);
}

/* Sums float32 `terms` down to a 16-bit `out`. No copy converts types, so the sums are rounded as
 * the weights of an aggregate with one term, which is all ones. */
static void sum_and_round(py_call *call, const DLTensor *terms, const DLTensor *out) {
  static const int64_t zero = 0, one = 1;
  const DLTensor zero_value = tsv_scalar(&zero, TSV_INT64), one_value = tsv_scalar(&one, TSV_INT64);
  const py_shape shape = py_shape_of(out), single = {1, {1}};
  py_view sums, rounded, index, sums_row, rounded_row;
  py_temporary_like(call, terms, &shape, &sums);
  py_temporary_like(call, out, &shape, &rounded);
  py_temporary_like(call, &zero_value, &single, &index);
  if (!py_begin(call)) return;
  py_view *const dense[] = {&sums, &rounded}, *const rows[] = {&sums_row, &rounded_row};
  for (int k = 0; k < 2; k++) {
    py_merged_view(&dense[k]->tensor, 0, shape.rank, rows[k]);
    rows[k]->shape[1] = rows[k]->shape[0];
    rows[k]->shape[0] = rows[k]->strides[0] = rows[k]->strides[1] = 1;
    rows[k]->tensor.ndim = 2;
  }
  const tsv_context *context = &call->context;
  const tsv_aggregate_options options = {.struct_size = sizeof options, .weight = &sums_row.tensor};
  const DLTensor *row = &rounded_row.tensor;
  tsv_status status = tsv_expand_grad(context, terms, &sums.tensor);
  if (status == TSV_OK) status = tsv_fill(context, &index.tensor, &zero_value);
  if (status == TSV_OK) status = tsv_fill(context, row, &one_value);
  if (status == TSV_OK) status = tsv_aggregate(context, row, &index.tensor, 0, &options, row, NULL);
  py_end_step(call, status == TSV_OK ? tsv_contiguous(context, &rounded.tensor, out) : status);
}

static void end_output(py_call *call, const terms_output *result, tsv_status status) {
  if (!result->out) {
    py_end(call, status);
    return;
  }
  py_end_step(call, status);
  const DLTensor *written = &result->temporary.tensor;
  if (py_dtype_of(written) != py_dtype_of(result->out))
    sum_and_round(call, written, result->out);
  else if (py_begin(call))
    py_end_step(call, tsv_expand_grad(&call->context, written, result->out));
  py_mark_written(call);
}

static int64_t size_of_groups(py_call *call, int index_parameter, int parameter) {
  PyObject *index = call->arguments[index_parameter];
  if (!py_is_plan(index) && !py_given(call, parameter))
    py_fail(call, PyExc_ValueError, "size is None, but must be given unless index is a plan");
  const int64_t planned = py_is_plan(index) ? py_plan_integer(call, index, "size") : 0;
  const long long size = py_given(call, parameter) ? py_integer(call, parameter) : planned;
  if (size < 0) py_fail(call, PyExc_ValueError, "size is %lld; it must be 0 or more", size);
  if (py_is_plan(index) && size != planned)
    py_fail(call, PyExc_ValueError, "the index plan has size %lld, but size is %lld",
            (long long)planned, size);
  return call->failed ? 0 : size;
}

/* A second index into `table`, which must have the shape of the first. */
static const DLTensor *second_index(py_call *call, int parameter, const py_index *first,
                                    const DLTensor *table, int axis) {
  const py_index second = py_index_or_plan(call, parameter);
  py_check_plan_size(call, parameter, table, axis);
  if (!call->failed && !py_same_shape(&second.shape, &first->shape)) {
    const DLTensor given =
        tsv_host_tensor(NULL, TSV_INT64, second.shape.rank, second.shape.extents);
    py_fail_shape(call, parameter, &given, "the other index has", &first->shape);
  }
  return second.tensor;
}

/* ---- aggregate ------------------------------------------------------------------------------- */

static tsv_aggregate_options aggregate_options(py_call *call, int reduce, int negative,
                                               const py_index *index) {
  static const char *const names[] = {[TSV_REDUCE_SUM] = "sum",
                                      [TSV_REDUCE_MEAN] = "mean",
                                      [TSV_REDUCE_MAX] = "max",
                                      [TSV_REDUCE_MIN] = "min",
                                      [TSV_REDUCE_LOGSUMEXP] = "logsumexp"};
  tsv_aggregate_options options = {.struct_size = sizeof options,
                                   .count = index->count,
                                   .negative = py_negative_rule(call, negative)};
  PyObject *name = call->arguments[reduce];
  if (!name) return options;
  for (; PyUnicode_Check(name) && options.reduce <= TSV_REDUCE_LOGSUMEXP; options.reduce++)
    if (PyUnicode_CompareWithASCIIString(name, names[options.reduce]) == 0) return options;
  py_fail(call, PyExc_ValueError,
          "reduce is %R, but must be 'sum', 'mean', 'max', 'min' or 'logsumexp'", name);
  return options;
}

/* A view of a weight, or of its gradient, with the rank of the terms. `whole` gets that shape with
 * the index's axes at their full extents. `groups` has one axis in place of those. */
static void align_weight(py_call *call, int parameter, const DLTensor *weight,
                         const py_shape *groups, const term_axes *terms, py_view *view,
                         py_shape *whole) {
  const py_shape index = terms->index.shape, own = py_shape_of(weight);
  const py_shape shape = spliced(call, *groups, terms->axis, 1, index);
  const bool along_axis = py_same_shape(&own, &index);
  const int first = along_axis ? terms->axis : shape.rank - own.rank;
  bool fits = first >= 0;
  uint64_t dense = 1;
  *whole = shape;
  view->tensor = *weight;
  for (int k = shape.rank - 1; k >= 0; k--) {
    const bool has_axis = k >= first && k - first < own.rank;
    const int64_t extent = view->shape[k] = has_axis ? own.extents[k - first] : 1;
    view->strides[k] = extent == 1       ? 0
                       : weight->strides ? weight->strides[k - first]
                                         : (int64_t)dense;
    dense *= (uint64_t)extent;
    fits = fits && (extent == 1 || extent == shape.extents[k]);
    if (k < terms->axis || k >= terms->axis + index.rank) whole->extents[k] = extent;
  }
  view->tensor.ndim = shape.rank;
  view->tensor.shape = view->shape;
  view->tensor.strides = view->strides;
  if (!fits && !call->failed) py_fail_shape(call, parameter, weight, "must broadcast to", &shape);
}

static const DLTensor *weight_input(py_call *call, int parameter, const DLTensor *weight,
                                    const py_shape *groups, const term_axes *terms, py_view *view) {
  if (!weight || terms->index.shape.rank == 1) return weight;
  py_view aligned;
  py_shape whole;
  align_weight(call, parameter, weight, groups, terms, &aligned, &whole);
  if (call->failed) return &py_placeholder;
  aligned.tensor.shape = whole.extents;
  return py_merged_input(call, &aligned.tensor, terms->axis, terms->index.shape.rank, view);
}

OPERATION(
    aggregate,
    "x, index, size=None, reduce='sum', axis=0, *, source_index=None, weight=None, "
    "negative='wrap', return_positions=False, out=None",
    "Reduces the terms with `index[i] == j` into slice `j` of `size` along `axis`.\n\n"
    "Term `i` is `x[source_index[i]]`, or else `x[i]`, times `weight[i]`, and is never\n"
    "written to memory. `weight` broadcasts to the terms; one with the index's shape lies\n"
    "along the axis. `reduce` is 'sum' (with the bits of `index_add`), 'mean', 'max', 'min'\n"
    "or 'logsumexp'. An empty group gives 0, or -inf for 'logsumexp'. Either index may be an\n"
    "`IndexPlan`, and `size` is needed unless `index` is one. `return_positions` gives\n"
    "`(values, positions)` for 'max' and 'min', with each winner's `i`, or -1.") {
  enum { X, INDEX, SIZE, REDUCE, AXIS, SOURCE_INDEX, WEIGHT, NEGATIVE, RETURN_POSITIONS };
  py_view x_view, weight_view;
  const DLTensor *x = py_tensor(call, X);
  term_axes terms = {py_index_or_plan(call, INDEX), 0};
  tsv_aggregate_options options = aggregate_options(call, REDUCE, NEGATIVE, &terms.index);
  const bool gathers = py_given(call, SOURCE_INDEX);
  terms.axis =
      axis_within(call, AXIS, gathers ? x->ndim : merged_rank(call, "x", x->ndim, &terms.index));
  if (gathers)
    options.source_index = second_index(call, SOURCE_INDEX, &terms.index, x, terms.axis);
  else
    x = terms_input(call, X, x, &terms, &x_view);
  py_shape shape = py_shape_of(x);
  shape.extents[terms.axis] = size_of_groups(call, INDEX, SIZE);
  options.weight =
      weight_input(call, WEIGHT, py_optional_tensor(call, WEIGHT), &shape, &terms, &weight_view);
  const bool finds_positions = py_flag(call, RETURN_POSITIONS);
  if (finds_positions && options.reduce != TSV_REDUCE_MAX && options.reduce != TSV_REDUCE_MIN)
    py_fail(call, PyExc_ValueError, "return_positions is set, but only 'max' and 'min' have any");
  if (finds_positions) py_expect_results(call, 2);
  const DLTensor *out = py_result_of_shape(call, 0, &shape, py_dtype_of(x), SIZE);
  const DLTensor *positions = finds_positions ? py_result(call, 1, &shape, TSV_INT64) : NULL;
  if (py_begin(call))
    py_end(call, tsv_aggregate(&call->context, x, terms.index.tensor, terms.axis, &options, out,
                               positions));
}

OPERATION(aggregate_grad,
          "out_grad, index, x_shape, reduce='sum', axis=0, *, source_index=None, weight=None, "
          "x=None, positions=None, negative='wrap', out=None",
          "The gradient of `aggregate`'s `x`.\n\n"
          "'max' and 'min' need the `positions` that it returned, and 'logsumexp' needs `x`.") {
  enum { OUT_GRAD, INDEX, X_SHAPE, REDUCE, AXIS, SOURCE_INDEX, WEIGHT, X, POSITIONS, NEGATIVE };
  py_view x_view, weight_view;
  const DLTensor *out_grad = py_tensor(call, OUT_GRAD), *x = py_optional_tensor(call, X);
  const DLTensor *positions = py_optional_tensor(call, POSITIONS);
  const term_axes terms = {py_index_or_plan(call, INDEX), axis_within(call, AXIS, out_grad->ndim)};
  py_check_plan_size(call, INDEX, out_grad, terms.axis);
  tsv_aggregate_options options = aggregate_options(call, REDUCE, NEGATIVE, &terms.index);
  const py_shape groups = py_shape_of(out_grad);
  options.weight =
      weight_input(call, WEIGHT, py_optional_tensor(call, WEIGHT), &groups, &terms, &weight_view);
  terms_output result = {.merged = py_gradient(call, 0, X_SHAPE, py_dtype_of(out_grad))};
  if (py_given(call, SOURCE_INDEX)) {
    options.source_index =
        second_index(call, SOURCE_INDEX, &terms.index, result.merged, terms.axis);
  } else {
    const py_shape shape = py_shape_of(result.merged);
    check_term_axes(call, X_SHAPE, result.merged, &terms);
    open_output(call, result.merged, &shape, &terms, &result);
    if (x) x = terms_input(call, X, x, &terms, &x_view);
  }
  if (py_begin(call))
    end_output(call, &result,
               tsv_aggregate_grad(&call->context, out_grad, x, terms.index.tensor, positions,
                                  terms.axis, &options, result.merged));
}

OPERATION(aggregate_weight_grad,
          "out_grad, x, index, weight, reduce='sum', axis=0, *, source_index=None, "
          "positions=None, negative='wrap', out=None",
          "The gradient of `aggregate`'s `weight`, with its shape and type.\n\n"
          "'max' and 'min' need the `positions` that it returned. Only 'logsumexp' reads the\n"
          "values of `weight`.") {
  enum { OUT_GRAD, X, INDEX, WEIGHT, REDUCE, AXIS, SOURCE_INDEX, POSITIONS, NEGATIVE };
  py_view x_view, weight_view, aligned;
  const DLTensor *out_grad = py_tensor(call, OUT_GRAD), *x = py_tensor(call, X);
  const DLTensor *weight = py_tensor(call, WEIGHT),
                 *positions = py_optional_tensor(call, POSITIONS);
  const term_axes terms = {py_index_or_plan(call, INDEX), axis_within(call, AXIS, out_grad->ndim)};
  py_check_plan_size(call, INDEX, out_grad, terms.axis);
  tsv_aggregate_options options = aggregate_options(call, REDUCE, NEGATIVE, &terms.index);
  if (py_given(call, SOURCE_INDEX))
    options.source_index = second_index(call, SOURCE_INDEX, &terms.index, x, terms.axis);
  else
    x = terms_input(call, X, x, &terms, &x_view);
  const py_shape groups = py_shape_of(out_grad);
  py_shape shape = py_shape_of(weight);
  options.weight = weight_input(call, WEIGHT, weight, &groups, &terms, &weight_view);
  terms_output result = {.merged =
                             py_result_of_shape(call, 0, &shape, py_dtype_of(weight), WEIGHT)};
  if (terms.index.shape.rank != 1) {
    align_weight(call, WEIGHT, result.merged, &groups, &terms, &aligned, &shape);
    open_output(call, &aligned.tensor, &shape, &terms, &result);
  }
  if (py_begin(call))
    end_output(call, &result,
               tsv_aggregate_weight_grad(&call->context, out_grad, x, terms.index.tensor, positions,
                                         terms.axis, &options, result.merged));
}

/* ---- index_dot and the softmaxes ------------------------------------------------------------- */

OPERATION(index_dot, "a, a_index, b, b_index, *, negative='wrap', dtype=None, out=None",
          "For each `i`, the sum over the last axis of `a[a_index[i]] * b[b_index[i]]`.\n\n"
          "The axes in between, such as heads, are kept. Either index may be an `IndexPlan`.\n"
          "`dtype` may be float32 for 16-bit floats.") {
  enum { A, A_INDEX, B, B_INDEX, NEGATIVE, DTYPE };
  const DLTensor *a = py_tensor(call, A), *b = py_tensor(call, B);
  if (a->ndim < 2)
    py_fail(call, PyExc_ValueError, "a has rank %d, but must have 2 or more", a->ndim);
  const term_axes terms = {py_index_or_plan(call, A_INDEX), 0};
  py_check_plan_size(call, A_INDEX, a, 0);
  const DLTensor *b_index = second_index(call, B_INDEX, &terms.index, b, 0);
  const tsv_index_options options = {.struct_size = sizeof options,
                                     .negative = py_negative_rule(call, NEGATIVE)};
  py_shape rows = py_shape_of(a);
  rows.rank--;
  const py_shape shape = spliced(call, rows, 0, 1, terms.index.shape);
  const tsv_dtype dtype = py_dtype(call, DTYPE, py_dtype_of(a));
  if (dtype != py_dtype_of(a) && !(is_half(a) && dtype == TSV_FLOAT32))
    py_fail(call, PyExc_TypeError,
            "dtype is %s, but must be that of a, or float32 for 16-bit floats",
            tsv_dtype_name(dtype));
  const DLTensor *out = py_result_of_shape(call, 0, &shape, dtype, A_INDEX);
  if (py_given(call, DTYPE) && py_dtype_of(out) != dtype)
    py_fail(call, PyExc_TypeError, "out is %s, but dtype is %s", tsv_dtype_name(py_dtype_of(out)),
            tsv_dtype_name(dtype));
  terms_output result;
  open_output(call, out, &shape, &terms, &result);
  if (py_begin(call))
    end_output(
        call, &result,
        tsv_index_dot(&call->context, a, terms.index.tensor, b, b_index, &options, result.merged));
}

/* Either softmax, or its gradient, whose parameters have `y_grad` after the first. */
static void softmax_by_index(py_call *call, bool logarithm, bool gradient) {
  enum { X, Y_GRAD };
  const int index = 1 + gradient, size_parameter = index + 1, axis = index + 2,
            negative = index + 3;
  py_view x_view, grad_view;
  const DLTensor *x = py_tensor(call, X), *y_grad = gradient ? py_tensor(call, Y_GRAD) : NULL;
  const py_shape shape = py_shape_of(x);
  term_axes terms = {py_index_or_plan(call, index), 0};
  terms.axis =
      axis_within(call, axis, merged_rank(call, gradient ? "y" : "x", x->ndim, &terms.index));
  const int64_t size = size_of_groups(call, index, size_parameter);
  const tsv_index_options options = {.struct_size = sizeof options,
                                     .negative = py_negative_rule(call, negative)};
  x = terms_input(call, X, x, &terms, &x_view);
  if (gradient) y_grad = terms_input(call, Y_GRAD, y_grad, &terms, &grad_view);
  terms_output result;
  open_output(call, py_result_of_shape(call, 0, &shape, py_dtype_of(x), X), &shape, &terms,
              &result);
  if (!py_begin(call)) return;
  const tsv_context *context = &call->context;
  const DLTensor *indices = terms.index.tensor;
  end_output(call, &result,
             gradient ? (logarithm ? tsv_index_log_softmax_grad : tsv_index_softmax_grad)(
                            context, x, y_grad, indices, size, terms.axis, &options, result.merged)
                      : (logarithm ? tsv_index_log_softmax : tsv_index_softmax)(
                            context, x, indices, size, terms.axis, &options, result.merged));
}

OPERATION(index_softmax, "x, index, size=None, axis=0, *, negative='wrap', out=None",
          "The softmax among the slices of `x` along `axis` that share an index.\n\n"
          "`size`, the number of groups, is needed unless `index` is an `IndexPlan`. With\n"
          "`negative='skip'`, a slice with a negative index is left out, and gives 0.") {
  softmax_by_index(call, false, false);
}

OPERATION(index_softmax_grad, "y, y_grad, index, size=None, axis=0, *, negative='wrap', out=None",
          "The gradient of `index_softmax`, from its result: `y * (y_grad - sum(y * y_grad))`.") {
  softmax_by_index(call, false, true);
}

OPERATION(index_log_softmax, "x, index, size=None, axis=0, *, negative='wrap', out=None",
          "The logarithm of `index_softmax`, so a slice that is left out gives -inf.") {
  softmax_by_index(call, true, false);
}

OPERATION(
    index_log_softmax_grad, "y, y_grad, index, size=None, axis=0, *, negative='wrap', out=None",
    "The gradient of `index_log_softmax`, from its result: `y_grad - exp(y) * sum(y_grad)`.") {
  softmax_by_index(call, true, true);
}

py_operation *const py_reduce_operations[] = {&aggregate_operation,
                                              &aggregate_grad_operation,
                                              &aggregate_weight_grad_operation,
                                              &index_dot_operation,
                                              &index_softmax_operation,
                                              &index_softmax_grad_operation,
                                              &index_log_softmax_operation,
                                              &index_log_softmax_grad_operation,
                                              NULL};
