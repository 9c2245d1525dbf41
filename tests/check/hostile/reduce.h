/* The calls and the references of the reductions by index, for the table of signatures. */
#ifndef CHECK_HOSTILE_REDUCE_H
#define CHECK_HOSTILE_REDUCE_H

#include "call.h"

static tsv_status index_plan_from_offsets_bytes(const handed_call *h) {
  return tsv_index_plan_from_offsets_bytes(h->of[INDEX], h->call->count, h->answer);
}

static tsv_status index_plan_from_offsets(const handed_call *h) {
  return tsv_index_plan_from_offsets(h->context, h->of[INDEX], h->call->count, h->of[OUT]);
}

static const tsv_aggregate_options *aggregate_options(const handed_call *h) {
  const hostile_call *c = h->call;
  const tsv_aggregate_options options = {sizeof options,        h->of[SOURCE_INDEX],
                                         h->of[THIRD],          c->count,
                                         (tsv_reduce)c->reduce, (tsv_negative)c->negative};
  return hand_options(h, &options);
}

static tsv_status aggregate(const handed_call *h) {
  return tsv_aggregate(h->context, h->of[X], h->of[INDEX], h->call->axis, aggregate_options(h),
                       h->of[OUT], h->of[SECOND_OUT]);
}

static tsv_status aggregate_grad(const handed_call *h) {
  return tsv_aggregate_grad(h->context, h->of[SECOND], h->of[X], h->of[INDEX], h->of[STATS],
                            h->call->axis, aggregate_options(h), h->of[OUT]);
}

static tsv_status aggregate_weight_grad(const handed_call *h) {
  return tsv_aggregate_weight_grad(h->context, h->of[SECOND], h->of[X], h->of[INDEX], h->of[STATS],
                                   h->call->axis, aggregate_options(h), h->of[OUT]);
}

static tsv_status index_dot(const handed_call *h) {
  return tsv_index_dot(h->context, h->of[X], h->of[INDEX], h->of[SECOND], h->of[SOURCE_INDEX],
                       index_options(h), h->of[OUT]);
}

static tsv_status index_softmax(const handed_call *h) {
  return tsv_index_softmax(h->context, h->of[X], h->of[INDEX], h->call->size, h->call->axis,
                           index_options(h), h->of[OUT]);
}

static tsv_status index_softmax_grad(const handed_call *h) {
  return tsv_index_softmax_grad(h->context, h->of[X], h->of[SECOND], h->of[INDEX], h->call->size,
                                h->call->axis, index_options(h), h->of[OUT]);
}

static tsv_status index_log_softmax(const handed_call *h) {
  return tsv_index_log_softmax(h->context, h->of[X], h->of[INDEX], h->call->size, h->call->axis,
                               index_options(h), h->of[OUT]);
}

static tsv_status index_log_softmax_grad(const handed_call *h) {
  return tsv_index_log_softmax_grad(h->context, h->of[X], h->of[SECOND], h->of[INDEX],
                                    h->call->size, h->call->axis, index_options(h), h->of[OUT]);
}

static ref_aggregation aggregation(const hostile_call *c) {
  const ref_indexing how = indexing(c);
  return (ref_aggregation){how.index, in(c, SOURCE_INDEX), in(c, THIRD),
                           how.axis,  how.negative,        (tsv_reduce)c->reduce};
}

static void aggregated(const hostile_call *c) {
  const ref_aggregation how = aggregation(c);
  ref_aggregate(in(c, X), &how, out(c, OUT), out(c, SECOND_OUT));
}

static void aggregated_back(const hostile_call *c) {
  const ref_aggregation how = aggregation(c);
  ref_aggregate_grad(in(c, SECOND), in(c, X), in(c, STATS), &how, out(c, OUT));
}

static void aggregated_back_to_weight(const hostile_call *c) {
  const ref_aggregation how = aggregation(c);
  ref_aggregate_weight_grad(in(c, SECOND), in(c, X), in(c, STATS), &how, out(c, OUT));
}

static void dotted(const hostile_call *c) {
  ref_index_dot(in(c, X), in(c, INDEX), in(c, SECOND), in(c, SOURCE_INDEX),
                (tsv_negative)c->negative, out(c, OUT));
}

static void exponentiated_by_index(const hostile_call *c) {
  const ref_indexing how = indexing(c);
  ref_index_softmax(in(c, X), in(c, SECOND), &how, c->size, false, out(c, OUT));
}

static void normalised_by_index(const hostile_call *c) {
  const ref_indexing how = indexing(c);
  ref_index_softmax(in(c, X), in(c, SECOND), &how, c->size, true, out(c, OUT));
}

#endif
