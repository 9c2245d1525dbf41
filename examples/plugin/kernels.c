/* Three kernels written for the device, and one that calls the vendor's library. On real hardware
 * each loop over `number` is a launch, with a thread for each element. */
#include "kernels.h"

#include "toy_sdk.h"

#include <math.h>
#include <string.h>

/* The axes of a plan. Its elements are numbered in row-major order. */
typedef struct axes {
  int rank;
  const int64_t *shape;
} axes;

static int64_t element_count(axes space) {
  int64_t count = 1;
  for (int axis = 0; axis < space.rank; axis++)
    count *= space.shape[axis];
  return count;
}

static char *element(axes space, tsv_operand operand, int64_t width, int64_t number) {
  if (operand.immediate) return (char *)operand.immediate;
  int64_t offset = operand.offset;
  for (int axis = space.rank - 1; axis >= 0; number /= space.shape[axis--])
    offset += number % space.shape[axis] * operand.strides[axis] * width;
  return toy_device_address(operand.handle) + offset;
}

/* out = mask ? value : x, or just x if the mask is absent. */
static void launch_select(axes space, int64_t width, tsv_operand x, tsv_operand mask,
                          tsv_operand value, tsv_operand out) {
  for (int64_t number = 0, count = element_count(space); number < count; number++) {
    const bool masked = mask.strides && *element(space, mask, 1, number);
    memmove(element(space, out, width, number), element(space, masked ? value : x, width, number),
            (size_t)width);
  }
}

tsv_status example_copy(const tsv_call *call, const void *copy_plan) {
  (void)call;
  const tsv_copy_plan *plan = copy_plan;
  const tsv_operand absent = {0};
  launch_select((axes){plan->rank, plan->shape}, plan->width, plan->source, absent, absent,
                plan->out);
  return TSV_OK;
}

tsv_status example_select(const tsv_call *call, const void *select_plan) {
  (void)call;
  const tsv_select_plan *plan = select_plan;
  launch_select((axes){plan->rank, plan->shape}, plan->width, plan->x, plan->mask, plan->value,
                plan->out);
  return TSV_OK;
}

/* The indices are never `grouped`, since this back end has no index_group kernel. */
static int64_t index_at(const tsv_indices *index, int64_t position) {
  const axes list = {1, &index->count};
  if (index->dtype == TSV_INT32) return *(int32_t *)element(list, index->values, 4, position);
  return *(int64_t *)element(list, index->values, 8, position);
}

/* A device that queues its work would gather NaN for a bad index (zero in an integer type), and
 * keep the fault for take_fault. */
static tsv_status check_indices(const tsv_call *call, const tsv_indices *index) {
  const int64_t lowest = index->negative == TSV_NEGATIVE_SKIP   ? INT64_MIN
                         : index->negative == TSV_NEGATIVE_WRAP ? -index->size
                                                                : 0;
  for (int64_t position = 0; position < index->count; position++) {
    const int64_t value = index_at(index, position);
    if (value < lowest || value >= index->size)
      return call->report(
          &(tsv_fault){call->operation, TSV_FAULT_INDEX, value, position, index->size});
  }
  return TSV_OK;
}

/* The part of `operand` at `place` on axis 0. */
static tsv_operand slice(tsv_operand operand, int64_t width, int64_t place) {
  operand.offset += place * operand.strides[0] * width;
  operand.strides++;
  return operand;
}

tsv_status example_gather(const tsv_call *call, const void *gather_plan) {
  const tsv_gather_plan *plan = gather_plan;
  const tsv_indices *index = &plan->index;
  TSV_TRY(check_indices(call, index));

  const axes slice_axes = {plan->rank - 1, plan->shape + 1};
  const tsv_operand zero = {.immediate = (char[16]){0}}, absent = {0};
  for (int64_t position = 0; position < index->count; position++) {
    int64_t place = index_at(index, position);
    if (place < 0 && index->negative == TSV_NEGATIVE_WRAP) place += index->size;
    const bool inside = place >= 0 && place < index->size;
    launch_select(slice_axes, plan->width, inside ? slice(plan->x, plan->width, place) : zero,
                  absent, absent, slice(plan->out, plan->width, position));
  }
  return TSV_OK;
}

/* The library wants dense rows and knows no mask, so the rows pass through scratch. */
tsv_status example_log_softmax(const tsv_call *call, const void *softmax_plan) {
  const tsv_softmax_plan *plan = softmax_plan;
  const axes space = {plan->rank, plan->shape};
  int64_t strides[TSV_MAX_PLAN_RANK], count = 1;
  for (int axis = 0; axis < plan->rank; count *= plan->shape[axis++])
    strides[axis] = count;
  tsv_operand rows = {.strides = strides};
  TSV_TRY(call->scratch(call, (size_t)count * sizeof(float), &rows.handle));

  const tsv_operand left_out = {.immediate = &(float){-INFINITY}};
  launch_select(space, sizeof(float), plan->x, plan->mask, left_out, rows);
  toy_log_softmax_rows(rows.handle, count / plan->shape[0], plan->shape[0]);
  launch_select(space, sizeof(float), rows, plan->mask, left_out, plan->out);
  return TSV_OK;
}
