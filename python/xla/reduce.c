/* The buffers of the reductions by index and of plans, in the order of their fields in
 * tensieve/_ops. */
#include "call.h"

#include <tensieve/backend.h>

static tsv_status index_plan(const xla_call *call) {
  DLTensor *index = call->operands[0], *plan = call->results[0];
  const tsv_index_options options = xla_index_options(call);
  TSV_TRY(xla_cut_plan(plan, index->shape[0], call->size));
  return tsv_index_plan(&call->context, index, call->size, &options, plan);
}

static tsv_status index_plan_from_offsets(const xla_call *call) {
  DLTensor *offsets = call->operands[0], *plan = call->results[0];
  TSV_TRY(xla_cut_plan(plan, call->terms, offsets->shape[0] - 1));
  return tsv_index_plan_from_offsets(&call->context, offsets, call->terms, plan);
}

/* `indices` is the index and the source index, which points into something shaped like `x`. */
static tsv_status read_terms(const xla_call *call, const DLTensor *x, const DLTensor *weight,
                             DLTensor *const *indices, tsv_aggregate_options *options) {
  *options = (tsv_aggregate_options){.struct_size = sizeof *options,
                                     .source_index = indices[1],
                                     .weight = weight,
                                     .count = call->terms,
                                     .reduce = call->reduce,
                                     .negative = call->negative};
  TSV_TRY(xla_cut_plan(indices[0], call->terms, call->size));
  return xla_cut_plan(indices[1], call->terms, x->shape[call->axis]);
}

static tsv_status aggregate(const xla_call *call) {
  enum { X, WEIGHT, INDEX };
  DLTensor *const *in = call->operands;
  tsv_aggregate_options options;
  TSV_TRY(read_terms(call, in[X], in[WEIGHT], &in[INDEX], &options));
  return tsv_aggregate(&call->context, in[X], in[INDEX], call->axis, &options, call->results[0],
                       xla_as_int64(call->results[1]));
}

static tsv_status aggregate_gradient(const xla_call *call, bool of_weight) {
  enum { OUT_GRAD, X, WEIGHT, POSITIONS, INDEX };
  DLTensor *const *in = call->operands, *out = call->results[0];
  tsv_aggregate_options options;
  TSV_TRY(read_terms(call, of_weight ? in[X] : out, in[WEIGHT], &in[INDEX], &options));
  return (of_weight ? tsv_aggregate_weight_grad
                    : tsv_aggregate_grad)(&call->context, in[OUT_GRAD], in[X], in[INDEX],
                                          xla_as_int64(in[POSITIONS]), call->axis, &options, out);
}

static tsv_status aggregate_grad(const xla_call *call) { return aggregate_gradient(call, false); }

static tsv_status aggregate_weight_grad(const xla_call *call) {
  return aggregate_gradient(call, true);
}

static tsv_status index_dot(const xla_call *call) {
  enum { A, B, A_INDEX, B_INDEX };
  DLTensor *const *in = call->operands, *out = call->results[0];
  const tsv_index_options options = xla_index_options(call);
  TSV_TRY(xla_cut_plan(in[A_INDEX], out->shape[0], in[A]->shape[0]));
  TSV_TRY(xla_cut_plan(in[B_INDEX], out->shape[0], in[B]->shape[0]));
  return tsv_index_dot(&call->context, in[A], in[A_INDEX], in[B], in[B_INDEX], &options, out);
}

static tsv_status softmax_by_index(const xla_call *call, bool logarithm, bool gradient) {
  DLTensor *const *in = call->operands, *index = in[1 + gradient], *out = call->results[0];
  const tsv_index_options options = xla_index_options(call);
  TSV_TRY(xla_cut_plan(index, out->shape[call->axis], call->size));
  if (gradient)
    return (logarithm ? tsv_index_log_softmax_grad : tsv_index_softmax_grad)(
        &call->context, in[0], in[1], index, call->size, call->axis, &options, out);
  return (logarithm ? tsv_index_log_softmax : tsv_index_softmax)(
      &call->context, in[0], index, call->size, call->axis, &options, out);
}

static tsv_status index_softmax(const xla_call *call) {
  return softmax_by_index(call, false, false);
}

static tsv_status index_softmax_grad(const xla_call *call) {
  return softmax_by_index(call, false, true);
}

static tsv_status index_log_softmax(const xla_call *call) {
  return softmax_by_index(call, true, false);
}

static tsv_status index_log_softmax_grad(const xla_call *call) {
  return softmax_by_index(call, true, true);
}

const xla_entry xla_reduce_operations[] = {
    {"index_plan", index_plan},
    {"index_plan_from_offsets", index_plan_from_offsets},
    {"aggregate", aggregate},
    {"aggregate_grad", aggregate_grad},
    {"aggregate_weight_grad", aggregate_weight_grad},
    {"index_dot", index_dot},
    {"index_softmax", index_softmax},
    {"index_softmax_grad", index_softmax_grad},
    {"index_log_softmax", index_log_softmax},
    {"index_log_softmax_grad", index_log_softmax_grad},
    {NULL, NULL},
};
