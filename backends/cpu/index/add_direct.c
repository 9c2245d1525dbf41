#include "index/add.h"

/* ---- Elements: a thread owns whole lines along the indexed axis ------------------------------ */

ALWAYS_INLINE void add_elements(const addition *job, char *out, const char *source,
                                const int64_t *raw, int64_t count, tsv_dtype kind) {
  if (is_half(kind)) return;
  const int64_t out_step = job->step[OUT], source_step = job->step[SOURCE];
  const bounds axis = job->index.axis;
  const scalar alpha = job->alpha;
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; i++, source += source_step) {
    uint64_t target;
    prefetch(source, PREFETCH_BYTES);
    if (find_target(raw + i, axis, &target))
      add_term(out + (int64_t)target * out_step, alpha, source, kind);
  }
}

static void add_lines(int64_t begin, int64_t end, void *arg) {
  const addition *job = arg;
  const walk lines = walk_slice(job, job->plan->rank);
  int64_t buffer[INDEX_BATCH];
  cursor place;
  cursor_seek(&place, &lines, OPERANDS, begin);
  for (int64_t line = begin; line < end; line++, cursor_next(&place, &lines, OPERANDS)) {
    for (int64_t first = 0; first < job->index.count; first += INDEX_BATCH) {
      const int64_t count = min64(INDEX_BATCH, job->index.count - first);
      const int64_t *raw = ISA(read_indices)(&job->index, first, count, buffer);
      const char *source = slice_start(job, &place, SOURCE) + first * job->step[SOURCE];
      WITH_KIND(job->kind, add_elements, job, slice_start(job, &place, OUT), source, raw, count);
    }
  }
}

void ISA(add_direct_elements)(const tsv_call *call, const addition *job) {
  tsv_cpu_parallel(call, walk_slice(job, job->plan->rank).count, job->index.count * 16, add_lines,
                   (void *)job);
}

/* ---- Rows: a thread owns a range of targets, and picks their terms out of the index ---------- */

typedef struct ranges {
  const addition *job;
  walk outer;
  int64_t count, length;
} ranges;

static void add_range(const addition *job, const cursor *place, uint64_t lowest, uint64_t length) {
  const bounds axis = job->index.axis;
  const term_rows terms =
      source_rows(job, slice_start(job, place, SOURCE), job->plan->shape[job->plan->rank - 1]);
  int64_t buffer[INDEX_BATCH];
  entry own[INDEX_BATCH];
  for (int64_t first = 0; first < job->index.count; first += INDEX_BATCH) {
    const int64_t count = min64(INDEX_BATCH, job->index.count - first);
    const int64_t *raw = ISA(read_indices)(&job->index, first, count, buffer);
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
      const uint64_t target = target_or_size(raw + i, axis);
      own[kept] = (entry){target, (uint64_t)(first + i)};
      kept += target - lowest < length;
    }
    ISA(add_rows)(slice_start(job, place, OUT), job->step[OUT], &terms, own, kept, kept);
  }
}

static void add_ranges(int64_t begin, int64_t end, void *arg) {
  const ranges *work = arg;
  for (int64_t item = begin; item < end; item++) {
    cursor place;
    cursor_seek(&place, &work->outer, OPERANDS, item / work->count);
    const int64_t lowest = item % work->count * work->length;
    const int64_t length = min64(work->length, work->job->plan->index.size - lowest);
    if (length > 0) add_range(work->job, &place, (uint64_t)lowest, (uint64_t)length);
  }
}

void ISA(add_direct_rows)(const tsv_call *call, const addition *job) {
  const tsv_index_add_plan *plan = job->plan;
  const int64_t bytes = job->index.count * max64(16, 2 * plan->shape[plan->rank - 1] * job->width);
  ranges work = {job, walk_slice(job, plan->rank - 1), 0, 0};
  work.count = ceil_div(tsv_cpu_threads_for(call, bytes), work.outer.count);
  work.length = ceil_div(plan->index.size, work.count);
  tsv_cpu_parallel(call, work.outer.count * work.count, bytes / work.count, add_ranges, &work);
}
