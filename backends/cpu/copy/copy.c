#include <string.h>

#include "common/parallel.h"
#include "common/walk.h"
#include "kernels.h"

static void copy_elements(int64_t begin, int64_t end, void *arg) {
  const tsv_copy_plan *plan = arg;
  const int64_t *const strides[] = {plan->source.strides, plan->out.strides};
  const walk axes = walk_axes(plan->shape, 0, plan->rank, 2, strides);
  cursor place;
  cursor_seek(&place, &axes, 2, begin);
  for (int64_t i = begin; i < end; i++, cursor_next(&place, &axes, 2))
    memcpy(address(&plan->out) + place.offset[1] * plan->width,
           address(&plan->source) + place.offset[0] * plan->width, (size_t)plan->width);
}

tsv_status ISA(copy)(const tsv_call *call, const void *untyped) {
  const tsv_copy_plan *plan = untyped;
  const walk axes = walk_axes(plan->shape, 0, plan->rank, 0, NULL);
  tsv_cpu_parallel(call, axes.count, 2 * plan->width, copy_elements, (void *)plan);
  return TSV_OK;
}
