/* Which of a call's buffers is which of the library's arguments. */
#include "call.h"

enum { EVERY_AXIS = -1 };

/* XLA would write a broadcast out in full, so an operand arrives with extent 1 where it is shared.
 * This gives it the extents of `like` there, with stride 0, except on the axis `kept`. */
static const DLTensor *stretch(DLTensor *tensor, const DLTensor *like, int kept) {
  for (int axis = 0; tensor && axis < tensor->ndim && axis < like->ndim; axis++) {
    if (axis == kept || tensor->shape[axis] != 1 || like->shape[axis] == 1) continue;
    tensor->shape[axis] = like->shape[axis];
    tensor->strides[axis] = 0;
  }
  return tensor;
}

static tsv_status masked_fill(const xla_call *call) {
  DLTensor *x = call->operands[0], *mask = call->operands[1], *value = call->operands[2];
  const DLTensor *out = call->results[0];
  return tsv_masked_fill(&call->context, stretch(x, out, EVERY_AXIS), mask, value, out);
}

static tsv_status masked_fill_grad(const xla_call *call) {
  DLTensor *out_grad = call->operands[0], *mask = call->operands[1];
  return tsv_masked_fill_grad(&call->context, stretch(out_grad, mask, EVERY_AXIS), mask,
                              call->results[0], call->results[1]);
}

static tsv_status masked_select_padded(const xla_call *call) {
  /* JAX has no int64 by default, so the count's buffer is a pair of 32-bit words. */
  DLTensor *count = call->results[1];
  if (count) {
    count->ndim = 0;
    count->dtype = tsv_dtype_to_dlpack(TSV_INT64);
  }
  return tsv_masked_select_padded(&call->context, call->operands[0], call->operands[1], NULL, NULL,
                                  call->results[0], count);
}

static tsv_status masked_select_grad(const xla_call *call) {
  const tsv_selection_options options = {.struct_size = sizeof options, .padded = true};
  return tsv_masked_select_grad(&call->context, call->operands[0], call->operands[1], &options,
                                call->results[0]);
}

static tsv_status masked_scatter(const xla_call *call) {
  DLTensor *x = call->operands[0], *mask = call->operands[1], *source = call->operands[2];
  const DLTensor *out = call->results[0];
  return tsv_masked_scatter(&call->context, stretch(x, out, EVERY_AXIS), mask, source, NULL, out);
}

static tsv_status masked_scatter_grad(const xla_call *call) {
  return tsv_masked_scatter_grad(&call->context, call->operands[0], call->operands[1], NULL,
                                 call->results[0], call->results[1]);
}

static tsv_index_options index_options(const xla_call *call) {
  return (tsv_index_options){
      .struct_size = sizeof(tsv_index_options), .alpha = call->alpha, .negative = call->negative};
}

/* With `alpha`, this is the gradient of index_add. */
static tsv_status index_select(const xla_call *call) {
  const DLTensor *x = call->operands[0], *index = call->operands[1], *out = call->results[0];
  const tsv_index_options options = index_options(call);
  return call->alpha ? tsv_index_add_grad(&call->context, x, index, call->axis, &options, out)
                     : tsv_index_select(&call->context, x, index, call->axis, &options, out);
}

/* Without `x`, this is the gradient of index_select. */
static tsv_status index_add(const xla_call *call) {
  const DLTensor *out = call->results[0], *index = call->operands[1];
  const DLTensor *x = stretch(call->operands[0], out, EVERY_AXIS);
  const DLTensor *source = stretch(call->operands[2], out, call->axis);
  const tsv_index_options options = index_options(call);
  return x ? tsv_index_add(&call->context, x, index, source, call->axis, &options, out)
           : tsv_index_select_grad(&call->context, source, index, call->axis, &options, out);
}

static tsv_status log_softmax(const xla_call *call) {
  const DLTensor *out = call->results[0], *x = stretch(call->operands[0], out, EVERY_AXIS);
  const tsv_softmax_options options = {.struct_size = sizeof options, .mask = call->operands[1]};
  return tsv_log_softmax(&call->context, x, call->axis, &options, out);
}

static tsv_status log_softmax_grad(const xla_call *call) {
  const DLTensor *x_grad = call->results[0], *y = stretch(call->operands[0], x_grad, EVERY_AXIS);
  const DLTensor *y_grad = stretch(call->operands[2], x_grad, EVERY_AXIS);
  const tsv_softmax_options options = {.struct_size = sizeof options, .mask = call->operands[1]};
  return tsv_log_softmax_grad(&call->context, y, y_grad, call->axis, &options, x_grad);
}

enum { LOGITS, TARGET, MASK, TEMPERATURE, STATS, LOG_PROB_GRAD, ENTROPY_GRAD };

static tsv_log_prob_options log_prob_options(const xla_call *call) {
  return (tsv_log_prob_options){.struct_size = sizeof(tsv_log_prob_options),
                                .mask = call->operands[MASK],
                                .temperature = call->operands[TEMPERATURE],
                                .ignore_index = call->ignore_index};
}

/* An operand with the rows of `like`, whose last axis is not one of them. */
static const DLTensor *by_rows(const xla_call *call, int operand, const DLTensor *like) {
  return stretch(call->operands[operand], like, like->ndim - 1);
}

static tsv_status target_log_prob(const xla_call *call) {
  const DLTensor *stats = call->results[2];
  const tsv_log_prob_options options = log_prob_options(call);
  return tsv_target_log_prob(&call->context, by_rows(call, LOGITS, stats),
                             by_rows(call, TARGET, stats), &options, call->results[0],
                             call->results[1], stats);
}

static tsv_status target_log_prob_grad(const xla_call *call) {
  const DLTensor *out = call->results[0];
  const tsv_log_prob_options options = log_prob_options(call);
  return tsv_target_log_prob_grad(&call->context, by_rows(call, LOG_PROB_GRAD, out),
                                  by_rows(call, ENTROPY_GRAD, out), by_rows(call, LOGITS, out),
                                  by_rows(call, TARGET, out), by_rows(call, STATS, out), &options,
                                  out);
}

xla_operation xla_find_operation(const XLA_FFI_ByteSpan *name) {
  static const struct {
    const char *name;
    xla_operation run;
  } operations[] = {
      {"masked_fill", masked_fill},
      {"masked_fill_grad", masked_fill_grad},
      {"masked_select_padded", masked_select_padded},
      {"masked_select_grad", masked_select_grad},
      {"masked_scatter", masked_scatter},
      {"masked_scatter_grad", masked_scatter_grad},
      {"index_select", index_select},
      {"index_add", index_add},
      {"log_softmax", log_softmax},
      {"log_softmax_grad", log_softmax_grad},
      {"target_log_prob", target_log_prob},
      {"target_log_prob_grad", target_log_prob_grad},
  };
  for (size_t i = 0; i < sizeof operations / sizeof operations[0]; i++)
    if (xla_spells(name, operations[i].name)) return operations[i].run;
  return NULL;
}
