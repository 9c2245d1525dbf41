#include "index/indices.h"

#include <stdatomic.h>

#include "copy/bytes.h"
#include "index/sort.h"
#include "kernels.h"
#include "vec/math.h"

tsv_status ISA(open_indices)(const tsv_call *call, const tsv_indices *given, indices *index) {
  const bool wraps = !given->grouped && given->negative == TSV_NEGATIVE_WRAP;
  *index = (indices){.values = required_address(&given->values),
                     .step = stride(&given->values, 0),
                     .count = given->count,
                     .axis = {(uint64_t)given->size, wraps ? (uint64_t)given->size : 0},
                     .lowest = wraps ? -given->size : 0,
                     .is_int64 = given->grouped || given->dtype == TSV_INT64};
  if (given->negative == TSV_NEGATIVE_SKIP) index->lowest = INT64_MIN;
  if (!given->grouped) return TSV_OK;

  const grouping_header *header = (const grouping_header *)index->values;
  if (~header->inverted_count != given->count || header->size != given->size)
    return call->report(
        &(tsv_fault){call->operation, TSV_FAULT_PLAN, given->count, 0, given->size});
  const int64_t *targets = (const int64_t *)(header + 1);
  index->values = (const char *)targets;
  index->step = 1;
  index->sorted = (const entry *)(targets + given->count);
  return TSV_OK;
}

const int64_t *ISA(read_indices)(const indices *index, int64_t first, int64_t count,
                                 int64_t *buffer) {
  const int64_t step = index->step;
  if (index->is_int64) {
    const int64_t *values = (const int64_t *)index->values + first * step;
    if (step == 1) return values;
    for (int64_t i = 0; i < count; i++)
      buffer[i] = values[i * step];
  } else {
    const int32_t *values = (const int32_t *)index->values + first * step;
    for (int64_t i = 0; i < count; i++)
      buffer[i] = values[i * step];
  }
  return buffer;
}

typedef struct check {
  const indices *index;
  _Atomic int64_t first_bad;
} check;

static bool is_bad(int64_t raw, const indices *index) {
  return (raw < index->lowest) | (raw >= (int64_t)index->axis.size);
}

/* Most indices lie in [0, size), which the signs of i and of size - 1 - i show cheaply. */
static bool are_plain(const int64_t *raw, int64_t count, uint64_t size) {
  vu64 signs = {0};
  int64_t i = 0;
  for (; i + INDEX_LINE <= count; i += INDEX_LINE) {
    prefetch(raw + i, PREFETCH_BYTES);
    for (int j = 0; j < INDEX_LINE; j += F64_LANES) {
      const vu64 values = (vu64)bits_load(raw + i + j, MATH_BYTES);
      signs |= values | (size - 1 - values);
    }
  }
  uint64_t any = 0;
  for (; i < count; i++)
    any |= (uint64_t)raw[i] >= size;
  for (int lane = 0; lane < F64_LANES; lane++)
    any |= signs[lane] >> 63;
  return !any;
}

static void check_range(int64_t begin, int64_t end, void *arg) {
  check *work = arg;
  const indices index = *work->index;
  int64_t buffer[INDEX_BATCH];
  for (int64_t first = begin; first < end; first += INDEX_BATCH) {
    const int64_t count = min64(INDEX_BATCH, end - first);
    const int64_t *raw = ISA(read_indices)(&index, first, count, buffer);
    if (are_plain(raw, count, index.axis.size)) continue;
    for (int64_t i = 0; i < count; i++) {
      if (!is_bad(raw[i], &index)) continue;
      int64_t known = work->first_bad;
      while (first + i < known &&
             !atomic_compare_exchange_weak(&work->first_bad, &known, first + i))
        continue;
      return;
    }
  }
}

tsv_status ISA(check_indices)(const tsv_call *call, const indices *index) {
  if (index->sorted) return TSV_OK;
  check work = {index, index->count};
  tsv_cpu_parallel(call, index->count, sizeof(int32_t), check_range, &work);
  const int64_t position = work.first_bad;
  if (position == index->count) return TSV_OK;
  int64_t buffer;
  const int64_t value = *ISA(read_indices)(index, position, 1, &buffer);
  return call->report(
      &(tsv_fault){call->operation, TSV_FAULT_INDEX, value, position, (int64_t)index->axis.size});
}

size_t ISA(grouping_bytes)(int64_t count, int64_t size) {
  (void)size;
  return sizeof(grouping_header) + (size_t)count * (sizeof(int64_t) + sizeof(entry));
}

typedef struct snapshot {
  const indices *index;
  uint64_t *targets;
} snapshot;

static void take_snapshot(int64_t begin, int64_t end, void *arg) {
  const snapshot *work = arg;
  const bounds axis = work->index->axis;
  int64_t buffer[INDEX_BATCH];
  for (int64_t first = begin; first < end; first += INDEX_BATCH) {
    const int64_t count = min64(INDEX_BATCH, end - first);
    const int64_t *raw = ISA(read_indices)(work->index, first, count, buffer);
    for (int64_t i = 0; i < count; i++)
      work->targets[first + i] = target_or_size(raw + i, axis);
  }
}

tsv_status ISA(index_group)(const tsv_call *call, const void *untyped) {
  const tsv_index_group_plan *plan = untyped;
  indices index;
  TSV_TRY(ISA(open_indices)(call, &plan->index, &index));
  TSV_TRY(ISA(check_indices)(call, &index));
  grouping_header *header = (grouping_header *)required_address(&plan->grouping);
  snapshot work = {&index, (uint64_t *)(header + 1)};
  TSV_TRY(ISA(sort_indices)(call, &index, (entry *)(work.targets + index.count)));
  tsv_cpu_parallel(call, index.count, 2 * sizeof(int64_t), take_snapshot, &work);
  *header = (grouping_header){~index.count, plan->index.size};
  return TSV_OK;
}
