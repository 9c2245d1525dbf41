/* The softmaxes by index and their gradients. Each reduces its input to a table of the groups, and
 * then goes through the input again with that table. */
#include "ops/reduce/terms.h"

/* `x` is the forward call's input or, with `y_grad`, its result. */
static tsv_status by_groups(operation *op, tsv_formula formula, const DLTensor *x_tensor,
                            const DLTensor *y_grad_tensor, const DLTensor *index_tensor,
                            int64_t size, int axis, const tsv_index_options *options,
                            const DLTensor *out_tensor) {
  const bool forward = formula == TSV_FORMULA_SOFTMAX || formula == TSV_FORMULA_LOG_SOFTMAX;
  view x, y_grad, out, max, sum;
  term_index index;
  tsv_negative negative;
  tsv_absent_view(&y_grad);
  tsv_absent_view(&max);
  TSV_TRY(tsv_input(op, forward ? "x" : "y", x_tensor, SOFTMAX_TYPES, &x));
  TSV_TRY(tsv_check_axis(op, &x, &axis));
  if (!forward) TSV_TRY(tsv_input(op, "y_grad", y_grad_tensor, ONLY(x.dtype), &y_grad));
  TSV_TRY(tsv_check_shape(op, &y_grad, x.rank, x.shape));
  TSV_TRY(tsv_output(op, forward ? "out" : "x_grad", out_tensor, ONLY(x.dtype), &out));
  TSV_TRY(tsv_check_shape(op, &out, x.rank, x.shape));
  TSV_TRY(check_not_negative(op, "size", size));
  TSV_TRY(tsv_read_negative(op, options, &negative));
  TSV_TRY(tsv_read_term_index(op, "index", index_tensor, size, negative, &index));
  TSV_TRY(tsv_check_term_count(op, &index, x.shape[axis]));
  TSV_TRY(separate(op, &x, &out));
  TSV_TRY(separate(op, &y_grad, &out));
  TSV_TRY(separate(op, &index.values, &out));

  terms first = {.formula = TSV_FORMULA_PRODUCT,
                 .space = &x,
                 .axis = axis,
                 .other_index = &index,
                 .named_only = true};
  TSV_TRY(tsv_group_table(op, &x, axis, size, &sum));
  if (forward) {
    first.a = &x;
    TSV_TRY(tsv_group_table(op, &x, axis, size, &max));
    TSV_TRY(tsv_reduce_terms(op, &first, TSV_REDUCE_LOGSUMEXP, &max, &sum));
  } else {
    first.a = &y_grad;
    first.b = formula == TSV_FORMULA_SOFTMAX_GRAD ? &x : NULL;
    TSV_TRY(tsv_reduce_terms(op, &first, TSV_REDUCE_SUM, &sum, NULL));
  }
  const terms second = {.formula = formula,
                        .space = &x,
                        .axis = axis,
                        .a_index = &index,
                        .b = &x,
                        .c = &y_grad,
                        .max = &max,
                        .sum = &sum};
  return tsv_map_terms(op, &second, &out);
}

tsv_status tsv_index_softmax(const tsv_context *context, const DLTensor *x, const DLTensor *index,
                             int64_t size, int axis, const tsv_index_options *options,
                             const DLTensor *out) {
  operation op;
  TSV_TRY(tsv_begin(&op, "index_softmax", context));
  return tsv_end(&op,
                 by_groups(&op, TSV_FORMULA_SOFTMAX, x, NULL, index, size, axis, options, out));
}

tsv_status tsv_index_log_softmax(const tsv_context *context, const DLTensor *x,
                                 const DLTensor *index, int64_t size, int axis,
                                 const tsv_index_options *options, const DLTensor *out) {
  operation op;
  TSV_TRY(tsv_begin(&op, "index_log_softmax", context));
  return tsv_end(&op,
                 by_groups(&op, TSV_FORMULA_LOG_SOFTMAX, x, NULL, index, size, axis, options, out));
}

tsv_status tsv_index_softmax_grad(const tsv_context *context, const DLTensor *y,
                                  const DLTensor *y_grad, const DLTensor *index, int64_t size,
                                  int axis, const tsv_index_options *options,
                                  const DLTensor *x_grad) {
  operation op;
  TSV_TRY(tsv_begin(&op, "index_softmax_grad", context));
  return tsv_end(
      &op, by_groups(&op, TSV_FORMULA_SOFTMAX_GRAD, y, y_grad, index, size, axis, options, x_grad));
}

tsv_status tsv_index_log_softmax_grad(const tsv_context *context, const DLTensor *y,
                                      const DLTensor *y_grad, const DLTensor *index, int64_t size,
                                      int axis, const tsv_index_options *options,
                                      const DLTensor *x_grad) {
  operation op;
  TSV_TRY(tsv_begin(&op, "index_log_softmax_grad", context));
  return tsv_end(&op, by_groups(&op, TSV_FORMULA_LOG_SOFTMAX_GRAD, y, y_grad, index, size, axis,
                                options, x_grad));
}
