/* An index plan from the offsets of groups that are in order already, as in a CSR matrix. */
#include "ops/indices.h"
#include "ops/overlap.h"

static const char operation_name[] = "index_plan_from_offsets";

static tsv_status plan_bytes(const operation *op, const view *offsets, int64_t count,
                             size_t *bytes) {
  TSV_TRY(tsv_check_rank(op, offsets, 1));
  if (offsets->count == 0)
    return REFUSE(op, TSV_ERROR_VALUE, "offsets is empty; it must be one longer than the axis");
  TSV_TRY(check_not_negative(op, "count", count));
  TSV_TRY(check_count(op, count));
  TSV_TRY(check_count(op, offsets->count));
  TSV_TRY(tsv_require_kernel(op, TSV_KERNEL_GROUP_OFFSETS, offsets->dtype));
  *bytes = op->device->backend->grouping_bytes(count, offsets->count - 1);
  return TSV_OK;
}

tsv_status tsv_index_plan_from_offsets_bytes(const DLTensor *offsets_tensor, int64_t count,
                                             int64_t *bytes) {
  operation op;
  view offsets;
  size_t length;
  TSV_TRY(tsv_begin(&op, operation_name, NULL));
  if (!bytes) return REFUSE(&op, TSV_ERROR_VALUE, "bytes is required, but is NULL");
  TSV_TRY(tsv_shape_input(&op, "offsets", offsets_tensor, INDEX_TYPES, &offsets));
  TSV_TRY(plan_bytes(&op, &offsets, count, &length));
  *bytes = (int64_t)length;
  return TSV_OK;
}

static tsv_status plan_from_offsets(operation *op, const DLTensor *offsets_tensor, int64_t count,
                                    const DLTensor *plan_tensor) {
  view offsets, grouping;
  size_t bytes;
  TSV_TRY(tsv_input(op, "offsets", offsets_tensor, INDEX_TYPES, &offsets));
  TSV_TRY(plan_bytes(op, &offsets, count, &bytes));
  TSV_TRY(tsv_output(op, "plan", plan_tensor, ONLY(TSV_UINT8), &grouping));
  TSV_TRY(tsv_check_opaque(op, &grouping, bytes));
  TSV_TRY(separate(op, &offsets, &grouping));
  const tsv_offsets_plan plan = {.struct_size = sizeof plan,
                                 .count = count,
                                 .size = offsets.count - 1,
                                 .offsets = operand_of(&offsets, offsets.strides),
                                 .grouping = operand_of(&grouping, grouping.strides),
                                 .dtype = offsets.dtype};
  return run_kernel(op, TSV_KERNEL_GROUP_OFFSETS, offsets.dtype, &plan);
}

tsv_status tsv_index_plan_from_offsets(const tsv_context *context, const DLTensor *offsets,
                                       int64_t count, const DLTensor *plan) {
  operation op;
  TSV_TRY(tsv_begin(&op, operation_name, context));
  return tsv_end(&op, plan_from_offsets(&op, offsets, count, plan));
}
