/* A grouping from the offsets of groups that are in order already, which needs no sort. */
#include "index/indices.h"
#include "kernels.h"

typedef struct expansion {
  const tsv_offsets_plan *plan;
  int64_t first; /* offset */
  uint64_t *targets;
  entry *entries;
} expansion;

static int64_t offset_at(const tsv_offsets_plan *plan, int64_t j) {
  const char *values = required_address(&plan->offsets);
  j *= plan->offsets.strides[0];
  return plan->dtype == TSV_INT64 ? ((const int64_t *)values)[j] : ((const int32_t *)values)[j];
}

/* The entries are the positions from the first offset on, and then those before it. */
static void expand(int64_t begin, int64_t end, void *arg) {
  const expansion *work = arg;
  const tsv_offsets_plan *plan = work->plan;
  int64_t above = 0; /* the first offset above the position */
  for (int64_t high = plan->size + 1; above < high;) {
    const int64_t middle = above + (high - above) / 2;
    if (offset_at(plan, middle) <= begin)
      above = middle + 1;
    else
      high = middle;
  }
  for (int64_t i = begin; i < end; i++) {
    while (above <= plan->size && offset_at(plan, above) <= i)
      above++;
    const uint64_t target = (uint64_t)(above > 0 ? above - 1 : plan->size);
    work->targets[i] = target;
    work->entries[i - work->first + (i < work->first ? plan->count : 0)] =
        (entry){target, (uint64_t)i};
  }
}

tsv_status ISA(group_offsets)(const tsv_call *call, const void *untyped) {
  const tsv_offsets_plan *plan = untyped;
  int64_t first = 0;
  for (int64_t j = 0, before = 0; j <= plan->size; j++) {
    const int64_t offset = offset_at(plan, j);
    if (offset < before || offset > plan->count)
      return call->report(&(tsv_fault){call->operation, TSV_FAULT_OFFSET, offset, j, plan->count});
    if (j == 0) first = offset;
    before = offset;
  }
  grouping_header *header = (grouping_header *)required_address(&plan->grouping);
  uint64_t *targets = (uint64_t *)(header + 1);
  expansion work = {plan, first, targets, (entry *)(targets + plan->count)};
  tsv_cpu_parallel(call, plan->count, INDEX_COST, expand, &work);
  *header = (grouping_header){~plan->count, plan->size};
  return TSV_OK;
}
