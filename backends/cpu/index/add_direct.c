#include <stdatomic.h>

#include "common/workspace.h"
#include "copy/patch.h"
#include "index/add.h"

/* ---- Elements: a thread owns whole lines along the indexed axis ------------------------------ */

ALWAYS_INLINE void add_element(char *out, int64_t step, bounds axis, const char *term,
                               const int64_t *raw, tsv_dtype kind) {
  uint64_t target;
  if (find_target(raw, axis, &target))
    add_term(out + (int64_t)target * step, scalar_of(1, kind), term, kind);
}

ALWAYS_INLINE void add_elements(char *out, int64_t step, bounds axis, const char *terms,
                                const int64_t *raw, int64_t count, tsv_dtype kind) {
  if (is_half(kind)) return;
  const int64_t width = term_width(kind);
  int64_t i = 0;
  for (; step == width && i + INDEX_LINE <= count; i += INDEX_LINE) {
    prefetch(terms, i * width + PREFETCH_BYTES);
#pragma GCC unroll 8
    for (int j = 0; j < INDEX_LINE; j++)
      add_element(out, width, axis, terms + (i + j) * width, raw + i + j, kind);
  }
  for (; i < count; i++)
    add_element(out, step, axis, terms + i * width, raw + i, kind);
}

static void add_line(const addition *job, const cursor *place) {
  char *out = slice_start(job, place, OUT);
  if (!job->plan->in_place)
    copy_run(out, job->step[OUT], slice_start(job, place, X), job->step[X], job->plan->index.size,
             job->width, false);
  int64_t index_buffer[INDEX_BATCH];
  scalar term_buffer[INDEX_BATCH];
  for (int64_t first = 0; first < job->index.count; first += INDEX_BATCH) {
    const int64_t count = min64(INDEX_BATCH, job->index.count - first);
    const int64_t *raw = ISA(read_indices)(&job->index, first, count, index_buffer);
    const char *terms =
        read_products(job, slice_start(job, place, SOURCE), first, count, term_buffer);
    WITH_ADDED_TYPE(job->kind, add_elements, out, job->step[OUT], job->index.axis, terms, raw,
                    count);
  }
}

static void add_lines(int64_t begin, int64_t end, void *arg) {
  const addition *job = arg;
  const walk lines = walk_slice(job, job->plan->rank);
  cursor place;
  cursor_seek(&place, &lines, OPERANDS, begin);
  for (int64_t line = begin; line < end; line++, cursor_next(&place, &lines, OPERANDS))
    add_line(job, &place);
}

void ISA(add_direct_elements)(const tsv_call *call, const addition *job) {
  const int64_t copied = job->plan->in_place ? 0 : 2 * job->plan->index.size * job->width;
  tsv_cpu_parallel(call, walk_slice(job, job->plan->rank).count,
                   copied + job->index.count * INDEX_COST, add_lines, (void *)job);
}

/* ---- Rows: a thread owns a range of targets, and picks their terms out of the index -----------
 * A row of the output is its target's open run. Where runs can fill, they are carried aside. */

typedef struct carry_state {
  uint32_t terms;
  uint32_t slot; /* of its upper levels, once a run has filled */
} carry_state;

typedef struct ranges {
  const addition *job;
  walk outer;
  int64_t count, length, columns;
  carry_state *states; /* one a target; NULL if no run can fill */
  char *levels;
  _Atomic uint32_t slots_taken;
} ranges;

/* A target that carries has more than RUN terms, as long as the index does not change. */
static int64_t most_slots(const addition *job) { return job->index.count / RUN + 1; }

static char *upper_levels(const ranges *work, uint64_t target) {
  return work->levels +
         (int64_t)work->states[target].slot * UPPER_LEVELS * work->columns * work->job->width;
}

static void add_and_carry(ranges *work, const term_rows *terms, const entry *own, int64_t count) {
  const addition *job = work->job;
  carry_state *states = work->states;
  int64_t added = 0;
  for (int64_t i = 0; i < count; i++) {
    const uint64_t target = own[i].target;
    const uint32_t before = states[target].terms++;
    if (before % RUN || before == 0) continue;
    ISA(add_rows)(job->base[OUT], job->step[OUT], terms, own + added, i - added, count - added);
    added = i;
    if (before == RUN) states[target].slot = work->slots_taken++ % (uint32_t)most_slots(job);
    char *row = job->base[OUT] + (int64_t)target * job->step[OUT];
    ISA(carry_run)(upper_levels(work, target), row, before / RUN, work->columns, job->kind);
    ISA(empty_sums)(row, work->columns, job->kind);
  }
  ISA(add_rows)(job->base[OUT], job->step[OUT], terms, own + added, count - added, count - added);
}

static int64_t pick_own(entry *own, const indices *index, int64_t first, uint64_t lowest,
                        uint64_t length) {
  int64_t buffer[INDEX_BATCH], kept = 0;
  const int64_t count = min64(INDEX_BATCH, index->count - first);
  const int64_t *raw = ISA(read_indices)(index, first, count, buffer);
  const bounds axis = index->axis;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i++) {
    const uint64_t target = target_or_size(raw + i, axis);
    own[kept] = (entry){target, (uint64_t)(first + i)};
    kept += target - lowest < length;
  }
  return kept;
}

static void add_range(ranges *work, const cursor *place, uint64_t lowest, uint64_t length) {
  const addition *job = work->job;
  const term_rows terms = source_rows(job, slice_start(job, place, SOURCE), work->columns);
  char *out = slice_start(job, place, OUT);
  if (work->states) memset(work->states + lowest, 0, length * sizeof(carry_state));
  ASSERT_FITS_WORKSPACE(entry[INDEX_BATCH]);
  entry *own = tsv_cpu_take_workspace();
  for (int64_t first = 0; first < job->index.count; first += INDEX_BATCH) {
    const int64_t count = pick_own(own, &job->index, first, lowest, length);
    if (work->states)
      add_and_carry(work, &terms, own, count);
    else
      ISA(add_rows)(out, job->step[OUT], &terms, own, count, count);
  }
  tsv_cpu_give_back_workspace(own);
  for (uint64_t target = lowest; work->states && target < lowest + length; target++) {
    if (work->states[target].terms <= RUN) continue;
    const uint32_t runs = (work->states[target].terms - 1) / RUN;
    char *row = out + (int64_t)target * job->step[OUT];
    ISA(fold_levels)(row, upper_levels(work, target), runs, work->columns, job->kind);
  }
}

static void add_ranges(int64_t begin, int64_t end, void *arg) {
  ranges *work = arg;
  for (int64_t item = begin; item < end; item++) {
    cursor place;
    cursor_seek(&place, &work->outer, OPERANDS, item / work->count);
    const int64_t lowest = item % work->count * work->length;
    const int64_t length = min64(work->length, work->job->plan->index.size - lowest);
    if (length > 0) add_range(work, &place, (uint64_t)lowest, (uint64_t)length);
  }
}

tsv_status ISA(add_direct_rows)(const tsv_call *call, const addition *job, bool carries) {
  const tsv_index_add_plan *plan = job->plan;
  ranges work;
  work.job = job;
  work.outer = walk_slice(job, plan->rank - 1);
  work.columns = plan->shape[plan->rank - 1];
  work.states = NULL;
  const int64_t row_bytes = work.columns * job->width;
  if (carries) {
    const int64_t state_bytes = plan->index.size * (int64_t)sizeof(carry_state);
    void *scratch;
    TSV_TRY(call->scratch(call, (size_t)(state_bytes + most_slots(job) * UPPER_LEVELS * row_bytes),
                          &scratch));
    work.states = scratch;
    work.levels = (char *)scratch + state_bytes;
    atomic_init(&work.slots_taken, 0);
  }
  ISA(copy_base)(call, job);
  const int64_t bytes = job->index.count * max64(INDEX_COST, 2 * row_bytes);
  work.count = ceil_div(tsv_cpu_threads_for(call, bytes), work.outer.count);
  work.length = ceil_div(plan->index.size, work.count);
  tsv_cpu_parallel(call, work.outer.count * work.count, bytes / work.count, add_ranges, &work);
  return TSV_OK;
}
