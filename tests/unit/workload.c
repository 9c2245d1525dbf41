#include "workload.h"

#include "support.h"

#include <stdlib.h>

/* ---- Tensors --------------------------------------------------------------------------------- */

size_t bytes_of(const DLTensor *t) {
  size_t bytes = t->dtype.bits / 8;
  for (int axis = 0; axis < t->ndim; axis++)
    bytes *= (size_t)t->shape[axis];
  return bytes;
}

static DLTensor allocate(tsv_dtype dtype, int64_t rows, int64_t columns) {
  DLTensor t;
  assert_ok(tsv_tensor_alloc((DLDevice){kDLCPU, 0}, dtype, columns ? 2 : 1,
                             (int64_t[]){rows, columns}, &t));
  return t;
}

/* Bytes from 0x3c to 0x3f make floats from 1/128 to 1 in either type. */
static DLTensor numbers(tsv_dtype dtype, int64_t rows, int64_t columns) {
  const DLTensor t = allocate(dtype, rows, columns);
  for (size_t k = 0, end = bytes_of(&t); k < end; k++)
    ((uint8_t *)t.data)[k] = (uint8_t)(0x3c + k * k % 11 % 4);
  return t;
}

static DLTensor indices_below(int64_t limit, int64_t count) {
  const DLTensor t = allocate(TSV_INT64, count, 0);
  for (int64_t k = 0; k < count; k++)
    ((int64_t *)t.data)[k] = k * 7919 % limit;
  return t;
}

workload open_workload(tsv_dtype dtype, int64_t rows, int64_t columns, int64_t size) {
  workload w = {.x = numbers(dtype, rows, columns),
                .mask = allocate(TSV_BOOL, rows, columns),
                .out = allocate(dtype, rows, columns),
                .table = numbers(dtype, size, columns),
                .table_out = allocate(dtype, size, columns),
                .index = indices_below(size, rows),
                .target = indices_below(columns, rows),
                .per_row = numbers(TSV_FLOAT32, rows, 0),
                .stats = numbers(TSV_FLOAT32, rows, 3),
                .row_out = allocate(TSV_FLOAT32, rows, 0),
                .stats_out = allocate(TSV_FLOAT32, rows, 3)};
  for (int64_t k = 0; k < rows * columns; k++)
    ((bool *)w.mask.data)[k] = k % 3 == 1;
  int64_t bytes;
  assert_ok(tsv_index_plan_bytes(&w.index, size, &bytes));
  w.plan = allocate(TSV_UINT8, bytes, 0);
  w.plan_out = allocate(TSV_UINT8, bytes, 0);
  const tsv_context alone = {.struct_size = sizeof alone, .threads = 1};
  assert_ok(tsv_index_plan(&alone, &w.index, size, NULL, &w.plan));
  clear_outputs(&w);
  return w;
}

void close_workload(const workload *w) {
  DLTensor all[] = {w->x,         w->mask,   w->out,     w->table, w->table_out,
                    w->index,     w->target, w->per_row, w->stats, w->row_out,
                    w->stats_out, w->plan,   w->plan_out};
  for (size_t k = 0; k < COUNT(all); k++)
    tsv_tensor_free(&all[k]);
}

#define OUTPUTS(w) (w)->out, (w)->table_out, (w)->row_out, (w)->stats_out, (w)->plan_out

void clear_outputs(const workload *w) {
  const DLTensor outputs[] = {OUTPUTS(w)};
  for (size_t k = 0; k < COUNT(outputs); k++)
    memset(outputs[k].data, 0x5a, bytes_of(&outputs[k]));
}

uint64_t hash_outputs(const workload *w) {
  const DLTensor outputs[] = {OUTPUTS(w)};
  uint64_t hash = 0;
  for (size_t k = 0; k < COUNT(outputs); k++)
    for (size_t word = 0, words = bytes_of(&outputs[k]) / sizeof hash; word < words; word++)
      hash = hash * 1000003 + ((const uint64_t *)outputs[k].data)[word];
  return hash;
}

/* ---- Calls ----------------------------------------------------------------------------------- */

static DLTensor flat(const DLTensor *t, int64_t *length) {
  DLTensor view = *t;
  *length = t->shape[0] * t->shape[1];
  view.ndim = 1;
  view.shape = length;
  return view;
}

static tsv_status transpose(const tsv_context *context, const workload *w) {
  DLTensor turned = w->x;
  turned.strides = (int64_t[]){1, w->x.shape[0]};
  return tsv_copy(context, &turned, &w->out);
}

static tsv_status masked_fill(const tsv_context *context, const workload *w) {
  const DLTensor value = tsv_scalar(&(float){-1}, TSV_FLOAT32);
  return tsv_masked_fill(context, &w->x, &w->mask, &value, &w->out);
}

static tsv_status masked_fill_grad(const tsv_context *context, const workload *w) {
  DLTensor value_grad = w->table_out;
  value_grad.shape = (int64_t[]){1, w->x.shape[1]};
  return tsv_masked_fill_grad(context, &w->x, &w->mask, &w->out, &value_grad);
}

/* Into the table, which may be too short for the selection. */
static tsv_status masked_select_padded(const tsv_context *context, const workload *w) {
  const DLTensor out = flat(&w->table_out, &(int64_t){0});
  const DLTensor count = tsv_host_tensor(w->stats_out.data, TSV_INT64, 0, NULL);
  return tsv_masked_select_padded(context, &w->x, &w->mask, NULL, NULL, &out, &count);
}

static tsv_status masked_select_grad(const tsv_context *context, const workload *w) {
  const DLTensor out_grad = flat(&w->table, &(int64_t){0});
  const tsv_selection_options options = {.struct_size = sizeof options, .padded = true};
  return tsv_masked_select_grad(context, &out_grad, &w->mask, &options, &w->out);
}

static tsv_status index_select(const tsv_context *context, const workload *w) {
  return tsv_index_select(context, &w->table, &w->index, 0, NULL, &w->out);
}

static tsv_status index_add(const tsv_context *context, const workload *w) {
  return tsv_index_add(context, &w->table, &w->index, &w->x, 0, NULL, &w->table_out);
}

static tsv_status index_add_grad(const tsv_context *context, const workload *w) {
  const DLTensor alpha = tsv_scalar(&(float){3}, TSV_FLOAT32);
  const tsv_index_options options = {.struct_size = sizeof options, .alpha = &alpha};
  return tsv_index_add_grad(context, &w->table, &w->index, 0, &options, &w->out);
}

static tsv_status index_plan(const tsv_context *context, const workload *w) {
  return tsv_index_plan(context, &w->index, w->table.shape[0], NULL, &w->plan_out);
}

static tsv_status planned_add(const tsv_context *context, const workload *w) {
  return tsv_index_select_grad(context, &w->x, &w->plan, 0, NULL, &w->table_out);
}

static tsv_status aggregate(const tsv_context *context, const workload *w) {
  const tsv_aggregate_options options = {
      .struct_size = sizeof options, .source_index = &w->index, .weight = &w->per_row};
  return tsv_aggregate(context, &w->table, &w->plan, 0, &options, &w->table_out, NULL);
}

static tsv_status aggregate_grad(const tsv_context *context, const workload *w) {
  const tsv_aggregate_options options = {
      .struct_size = sizeof options, .source_index = &w->index, .reduce = TSV_REDUCE_LOGSUMEXP};
  return tsv_aggregate_grad(context, &w->table, &w->table, &w->index, NULL, 0, &options,
                            &w->table_out);
}

static tsv_status aggregate_weight_grad(const tsv_context *context, const workload *w) {
  const tsv_aggregate_options options = {.struct_size = sizeof options, .reduce = TSV_REDUCE_MEAN};
  return tsv_aggregate_weight_grad(context, &w->table, &w->x, &w->index, NULL, 0, &options,
                                   &w->row_out);
}

static tsv_status index_softmax(const tsv_context *context, const workload *w) {
  return tsv_index_softmax(context, &w->x, &w->plan, w->table.shape[0], 0, NULL, &w->out);
}

static tsv_status log_softmax(const tsv_context *context, const workload *w) {
  const tsv_softmax_options options = {.struct_size = sizeof options, .mask = &w->mask};
  return tsv_log_softmax(context, &w->x, -1, &options, &w->out);
}

static tsv_status log_softmax_grad(const tsv_context *context, const workload *w) {
  return tsv_log_softmax_grad(context, &w->x, &w->x, 0, NULL, &w->out);
}

static tsv_log_prob_options scoring(const workload *w) {
  static const int64_t ignored = 0;
  return (tsv_log_prob_options){
      .struct_size = sizeof(tsv_log_prob_options), .mask = &w->mask, .ignore_index = &ignored};
}

static tsv_status target_log_prob(const tsv_context *context, const workload *w) {
  const tsv_log_prob_options options = scoring(w);
  return tsv_target_log_prob(context, &w->x, &w->target, &options, &w->row_out, NULL,
                             &w->stats_out);
}

static tsv_status target_log_prob_grad(const tsv_context *context, const workload *w) {
  const tsv_log_prob_options options = scoring(w);
  return tsv_target_log_prob_grad(context, &w->per_row, NULL, &w->x, &w->target, &w->stats,
                                  &options, &w->out);
}

const workload_call workload_calls[] = {transpose,
                                        masked_fill,
                                        masked_fill_grad,
                                        masked_select_padded,
                                        masked_select_grad,
                                        index_select,
                                        index_add,
                                        index_add_grad,
                                        index_plan,
                                        planned_add,
                                        aggregate,
                                        aggregate_grad,
                                        aggregate_weight_grad,
                                        index_softmax,
                                        log_softmax,
                                        log_softmax_grad,
                                        target_log_prob,
                                        target_log_prob_grad};
const size_t workload_call_count = COUNT(workload_calls);
