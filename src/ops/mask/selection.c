#include "ops/mask/selection.h"

#include "core/layout.h"
#include "ops/arguments.h"
#include "ops/overlap.h"
#include "ops/steps.h"

static const layout_rules in_order = {.keep_order = true};

static tsv_status scan_bytes(const operation *op, const view *distinct_mask, size_t *bytes) {
  TSV_TRY(tsv_require_kernel(op, TSV_KERNEL_MASK_SCAN, distinct_mask->dtype));
  *bytes = distinct_mask->count ? op->device->backend->scan_bytes(distinct_mask->count) : 0;
  return TSV_OK;
}

tsv_status tsv_mask_scan_bytes(const DLTensor *mask_tensor, int64_t *bytes) {
  operation op;
  view mask;
  size_t size;
  TSV_TRY(tsv_begin(&op, "mask_scan_bytes", NULL));
  if (!bytes) return REFUSE(&op, TSV_ERROR_VALUE, "bytes is required, but is NULL");
  TSV_TRY(tsv_shape_input(&op, "mask", mask_tensor, MASK_TYPES, &mask));
  tsv_drop_repeats(&mask);
  TSV_TRY(scan_bytes(&op, &mask, &size));
  *bytes = (int64_t)size;
  return TSV_OK;
}

tsv_status tsv_read_selection(operation *op, const view *x, const DLTensor *mask,
                              const tsv_selection_options *given, bool may_pad, selection *result) {
  tsv_selection_options options;
  TSV_TRY(read_struct(op->call.operation, "options", given, &options, sizeof options));
  TSV_TRY(tsv_check_unset(op, "padded", options.padded && !may_pad));
  result->padded = options.padded;
  TSV_TRY(tsv_input(op, "mask", mask, MASK_TYPES, &result->mask));
  TSV_TRY(tsv_broadcast_together(op, x, &result->mask, &result->space));
  TSV_TRY(start_threads_for(op, result->space.count));
  tsv_drop_repeats(&result->mask);

  TSV_TRY(tsv_optional_input(op, "scan", options.scan, ONLY(TSV_UINT8), &result->scan));
  if (!result->scan.present) return TSV_OK;
  size_t bytes;
  TSV_TRY(scan_bytes(op, &result->mask, &bytes));
  return tsv_check_opaque(op, &result->scan, bytes);
}

tsv_status tsv_run_scan(operation *op, selection *places, const view *count) {
  const view *mask = &places->mask;
  view *scan = &places->scan;
  if (mask->count == 0) return tsv_run_zero(op, count);
  if (!scan->present) {
    size_t bytes;
    TSV_TRY(scan_bytes(op, mask, &bytes));
    TSV_TRY(op->call.scratch(&op->call, bytes, &scan->handle));
    scan->present = true;
    scan->strides[0] = 1;
  }
  layout axes;
  tsv_lay_out(&axes, mask, in_order, 1, &mask);
  const tsv_mask_scan_plan plan = {.struct_size = sizeof plan,
                                   .rank = axes.rank,
                                   .shape = axes.shape,
                                   .elements = mask->count,
                                   .repeats = places->space.count / mask->count,
                                   .mask = axes.operands[0],
                                   .scan = operand_of(scan, scan->strides),
                                   .count = operand_of(count, &(const int64_t){0})};
  return run_kernel(op, TSV_KERNEL_MASK_SCAN, mask->dtype, &plan);
}

bool tsv_flatten(view *tensor) {
  if (tensor->rank == 1) return true;
  layout axes;
  tsv_lay_out(&axes, tensor, in_order, 1, (const view *[]){tensor});
  if (axes.rank > 1) return false;
  tensor->rank = 1;
  tensor->shape[0] = tensor->count;
  tensor->strides[0] = axes.strides[0][0];
  return true;
}

static tsv_status run_selection(operation *op, tsv_kernel kernel, selection *places,
                                tsv_count_rule rule, const view *x, const view *packed,
                                const view *padding, const view *out) {
  if (places->space.count == 0) {
    if (rule == TSV_COUNT_EXACT && packed->count != 0)
      return tsv_report_fault(&(tsv_fault){
          .operation = op->call.operation, .kind = TSV_FAULT_COUNT, .limit = packed->count});
    return padding->present ? tsv_run_copy(op, padding, packed) : TSV_OK;
  }
  if (!places->scan.present) TSV_TRY(tsv_run_scan(op, places, &tsv_absent));

  /* The scan numbers the mask's elements as row-major strides do. */
  const view *mask = &places->mask;
  view numbering;
  tsv_immediate_view(&numbering, mask->dtype, NULL);
  TSV_TRY(tsv_set_shape(op->call.operation, &numbering, mask->rank, mask->shape));

  layout axes;
  tsv_lay_out(&axes, &places->space, in_order, 3, (const view *[]){&numbering, x, out});
  const int64_t packed_stride = packed->count > 1 ? packed->strides[0] : 1;
  const tsv_selection_plan plan = {.struct_size = sizeof plan,
                                   .rank = axes.rank,
                                   .width = x->width,
                                   .shape = axes.shape,
                                   .scan_steps = axes.strides[0],
                                   .elements = mask->count,
                                   .repeats = places->space.count / mask->count,
                                   .length = packed->count,
                                   .scan = operand_of(&places->scan, places->scan.strides),
                                   .x = axes.operands[1],
                                   .packed = operand_of(packed, &packed_stride),
                                   .padding = operand_of(padding, &(const int64_t){0}),
                                   .out = axes.operands[2],
                                   .count_rule = rule};
  return run_kernel(op, kernel, x->dtype, &plan);
}

tsv_status tsv_run_compact(operation *op, selection *places, const view *x, tsv_count_rule rule,
                           const view *padding, const view *packed) {
  return run_selection(op, TSV_KERNEL_COMPACT, places, rule, x, packed, padding, &tsv_absent);
}

tsv_status tsv_run_spread(operation *op, selection *places, const view *packed, tsv_count_rule rule,
                          const view *x, const view *out) {
  return run_selection(op, TSV_KERNEL_SPREAD, places, rule, x, packed, &tsv_absent, out);
}
