#include "index/add.h"

#include "index/sort.h"
#include "kernels.h"

enum {
  WIDEST_DIRECT_ROW = 512,
  NEAR_BYTES = 1 << 20,
  /* With this many threads, a parallel sort overtakes one thread's single pass. */
  SORTING_THREADS = 8,
};

void ISA(copy_base)(const tsv_call *call, const addition *job) {
  const tsv_index_add_plan *plan = job->plan;
  if (plan->in_place) return;
  /* The axis goes back to its place in memory, and merges where it can. */
  int64_t shape[TSV_MAX_PLAN_RANK], x_strides[TSV_MAX_PLAN_RANK], out_strides[TSV_MAX_PLAN_RANK];
  int place = 0, rank = 0;
  while (place + 1 < plan->rank &&
         abs64(stride(&plan->out, place + 1)) > abs64(stride(&plan->out, 0)))
    place++;
  for (int i = 0; i < plan->rank; i++) {
    const int axis = i == place ? 0 : i + (i < place);
    const int64_t extent = axis ? plan->shape[axis] : plan->index.size;
    const int64_t x_stride = stride(&plan->x, axis), out_stride = stride(&plan->out, axis);
    if (rank && extent == 1) continue;
    const bool merges = rank && x_strides[rank - 1] == x_stride * extent &&
                        out_strides[rank - 1] == out_stride * extent;
    rank += !merges;
    shape[rank - 1] = merges ? shape[rank - 1] * extent : extent;
    x_strides[rank - 1] = x_stride;
    out_strides[rank - 1] = out_stride;
  }
  tsv_copy_plan copy = {sizeof copy, rank, job->width, shape, plan->x, plan->out};
  copy.source.strides = x_strides;
  copy.out.strides = out_strides;
  ISA(copy)(call, &copy);
}

typedef enum regime { DIRECT_ELEMENTS, DIRECT_ROWS, TALLIED, GROUPED } regime;

/* `direct` is whether the terms may be added straight into the output. */
static regime choose_regime(const tsv_call *call, const addition *job, bool direct) {
  const tsv_index_add_plan *plan = job->plan;
  const int64_t count = plan->index.count, size = plan->index.size;
  const int64_t columns = plan->shape[plan->rank - 1];
  const bool single = plan->rank == 2 && columns == 1;
  const bool along = is_innermost(&plan->out, plan->rank, plan->shape);
  const bool narrow =
      stride(&plan->out, plan->rank - 1) == 1 && columns * job->width <= WIDEST_DIRECT_ROW;
  const bool can_tally = along && count > RUN && count <= UINT32_MAX;
  const bool one_thread_will_do = tsv_cpu_threads_for(call, count) < SORTING_THREADS;

  if (can_tally && single && count / 4 >= size && one_thread_will_do) return TALLIED;
  if (direct && single && size * job->width > NEAR_BYTES) return DIRECT_ROWS;
  if (direct && along) return DIRECT_ELEMENTS;
  if (direct && narrow && !job->index.sorted) return DIRECT_ROWS;
  if (can_tally && !single && count >= size / 2) return TALLIED;
  return GROUPED;
}

tsv_status ISA(index_add)(const tsv_call *call, const void *untyped) {
  const tsv_index_add_plan *plan = untyped;
  const tsv_dtype kind = kind_of(plan->dtype);
  const int width = term_width(kind);
  addition job = {.plan = plan,
                  .kind = kind,
                  .alpha = read_alpha(plan->alpha, kind),
                  .width = width,
                  .base = {address(&plan->x), address(&plan->source), address(&plan->out)},
                  .step = {stride(&plan->x, 0) * width, stride(&plan->source, 0) * width,
                           stride(&plan->out, 0) * width}};
  TSV_TRY(ISA(open_indices)(call, &plan->index, &job.index));
  if (plan->index.size == 0) return ISA(check_indices)(call, &job.index);

  regime chosen = choose_regime(call, &job, !is_half(kind));
  if (is_float(kind) && (chosen == DIRECT_ELEMENTS || chosen == DIRECT_ROWS)) {
    bool exceeds;
    TSV_TRY(ISA(may_exceed_run)(call, &job.index, &exceeds));
    if (exceeds) chosen = choose_regime(call, &job, false);
  }
  if (chosen == TALLIED) return ISA(add_tallied)(call, &job);
  TSV_TRY(ISA(check_indices)(call, &job.index));
  if (chosen == GROUPED) return ISA(add_grouped)(call, &job);
  ISA(copy_base)(call, &job);
  (chosen == DIRECT_ROWS ? ISA(add_direct_rows) : ISA(add_direct_elements))(call, &job);
  return TSV_OK;
}
