#include "copy/blocks.h"
#include "index/rows.h"
#include "kernels.h"

enum { X, OUT, OPERANDS };

enum {
  BLOCK_BYTES = 4096,

};

/* The plan's axes, with the indexed one moved to where the output has it: last, or just before. */
typedef struct job {
  const tsv_gather_plan *plan;
  indices index;
  int64_t shape[TSV_MAX_PLAN_RANK], strides[OPERANDS][TSV_MAX_PLAN_RANK];
  blocks grid;
  bool index_is_last, scaled, stream;
} job;

/* The runs of `x` that some raw indices name. */
typedef struct picks {
  const char *x;
  int64_t step;
  const int64_t *raw;
  int64_t count, known; /* `known` indices may be looked at, for prefetching */
  bounds axis;
} picks;

/* The next four write dense runs, with zeros for a skipped index, and say whether there was one. */

ALWAYS_INLINE bool pick_spaced(char *to, picks from, int64_t step, int width) {
  bool skipped = false;
#pragma GCC unroll 8
  for (int64_t i = 0; i < from.count; i++) {
    uint64_t target;
    if (find_target(from.raw + i, from.axis, &target)) {
      memcpy(to + i * width, from.x + (int64_t)target * step, (size_t)width);
    } else {
      memset(to + i * width, 0, (size_t)width);
      skipped = true;
    }
  }
  return skipped;
}

ALWAYS_INLINE bool pick_elements(char *to, picks from, int width) {
  return from.step == width ? pick_spaced(to, from, width, width)
                            : pick_spaced(to, from, from.step, width);
}

static bool pick_runs(char *to, picks from, int64_t bytes) {
  if (is_element_width(bytes)) return WITH_WIDTH(bytes, pick_elements, to, from);
  const int64_t distance = min64(MOST_ROWS_AHEAD, PREFETCH_BYTES / bytes);
  bool skipped = false;
  for (int64_t i = 0; i < from.count; i++, to += bytes) {
    if (distance && i + distance < from.known)
      prefetch_run(from.x, (int64_t)((uint64_t)from.raw[i + distance] * (uint64_t)from.step),
                   bytes);
    uint64_t target;
    if (find_target(from.raw + i, from.axis, &target)) {
      copy_bytes(to, from.x + (int64_t)target * from.step, bytes);
    } else {
      memset(to, 0, (size_t)bytes);
      skipped = true;
    }
  }
  return skipped;
}

static bool pick_strided(char *to, picks from, int64_t columns, int64_t column_step, int width) {
  bool skipped = false;
  for (int64_t i = 0; i < from.count; i++, to += columns * width) {
    uint64_t target;
    if (find_target(from.raw + i, from.axis, &target)) {
      copy_run(to, width, from.x + (int64_t)target * from.step, column_step, columns, width, false);
    } else {
      memset(to, 0, (size_t)(columns * width));
      skipped = true;
    }
  }
  return skipped;
}

static void pick(const job *work, char *to, picks from, int64_t columns, int64_t column_step) {
  const tsv_gather_plan *plan = work->plan;
  const int64_t bytes = columns * plan->width;
  const bool skipped = column_step == plan->width || columns == 1
                           ? pick_runs(to, from, bytes)
                           : pick_strided(to, from, columns, column_step, plan->width);
  if (!work->scaled) return;
  const tsv_dtype kind = kind_of(plan->dtype);
  ISA(scale_row)(to, from.count * columns, read_alpha(plan->alpha, kind), kind);
  /* alpha times zero may be -0 or NaN. */
  for (int64_t i = 0; skipped && i < from.count; i++)
    if (target_or_size(from.raw + i, from.axis) == from.axis.size)
      memset(to + i * bytes, 0, (size_t)bytes);
}

/* Picks come in no order that the hardware could follow. So where they are many enough to use most
 * of a line of `x`, each batch fetches its share of the next line. */
static void prefetch_line_share(const job *work, const char *line, int64_t line_step, int64_t first,
                                int64_t count) {
  const int64_t size = (int64_t)work->index.axis.size, width = work->plan->width;
  if (size > elements_in(NEAR_BYTES / 4, work->plan->width) || size / 4 > work->index.count) return;
  const int64_t per_index = ceil_div(size * width, work->index.count);
  if (first * per_index < size * width)
    prefetch_run(line, line_step + first * per_index, min64(count * per_index, size * width));
}

static void gather_block(const job *work, const block *here, char *to) {
  const tsv_gather_plan *plan = work->plan;
  const patch x = block_patch(here, &work->grid, X, &plan->x, plan->width);
  const int64_t first = work->index_is_last ? here->column : here->row;
  const int64_t count = work->index_is_last ? here->size.columns : here->size.rows;
  const int64_t known = min64(count + MOST_ROWS_AHEAD, work->index.count - first);
  int64_t buffer[INDEX_BATCH + MOST_ROWS_AHEAD];
  picks from = {.x = x.at,
                .step = stride(&plan->x, 0) * plan->width,
                .raw = ISA(read_indices)(&work->index, first, known, buffer),
                .count = count,
                .known = known,
                .axis = work->index.axis};
  if (!work->index_is_last) {
    pick(work, to, from, here->size.columns, x.column_step);
    return;
  }
  for (int64_t row = 0; row < here->size.rows; row++) {
    from.x = x.at + row * x.row_step;
    if (from.step == plan->width) prefetch_line_share(work, from.x, x.row_step, first, count);
    pick(work, to + row * count * plan->width, from, 1, 0);
  }
}

static void gather_blocks(int64_t begin, int64_t end, void *arg) {
  const job *work = arg;
  const int width = work->plan->width;
  _Alignas(CACHE_LINE) char buffer[BLOCK_BYTES];
  block here;
  block_seek(&here, &work->grid, OPERANDS, begin);
  for (int64_t i = begin; i < end; i++, block_next(&here, &work->grid, OPERANDS)) {
    const patch out = block_patch(&here, &work->grid, OUT, &work->plan->out, width);
    char *to = begin_write(&out, buffer, here.size, width, work->stream);
    gather_block(work, &here, to);
    end_write(&out, to, here.size, width, work->stream);
  }
  finish_stream(work->stream);
}

static void arrange_axes(job *work) {
  const tsv_gather_plan *plan = work->plan;
  const int last = plan->rank - 1, indexed = work->index_is_last ? last : last - 1;
  for (int axis = 0; axis <= last; axis++) {
    const int given = axis == indexed ? 0 : axis + (axis < indexed);
    work->shape[axis] = plan->shape[given];
    work->strides[X][axis] = given && work->index.axis.size ? stride(&plan->x, given) : 0;
    work->strides[OUT][axis] = stride(&plan->out, given);
  }
}

static tsv_status gather(const tsv_call *call, const tsv_gather_plan *plan, bool scaled) {
  job work;
  TSV_TRY(ISA(open_indices)(call, &plan->index, &work.index));
  TSV_TRY(ISA(check_indices)(call, &work.index));
  work.plan = plan;
  work.scaled = scaled;
  work.index_is_last = is_innermost(&plan->out, plan->rank, plan->shape);
  arrange_axes(&work);

  const int64_t per_index =
      work.index_is_last ? 1 : min64(BLOCK_BYTES, plan->shape[plan->rank - 1]);
  const int64_t limit = min64(elements_in(BLOCK_BYTES, plan->width), INDEX_BATCH * per_index);
  const int64_t *const strides[] = {work.strides[X], work.strides[OUT]};
  cut_blocks(&work.grid, plan->rank, work.shape, OPERANDS, strides, limit, limit);
  work.stream = should_stream(total_elements(&work.grid), plan->width);
  const int64_t cost = 2 * plan->width + (int64_t)sizeof(int64_t) / per_index;
  tsv_cpu_parallel(call, work.grid.count, area(work.grid.most) * cost, gather_blocks, &work);
  return TSV_OK;
}

tsv_status ISA(gather)(const tsv_call *call, const void *plan) { return gather(call, plan, false); }

tsv_status ISA(scaled_gather)(const tsv_call *call, const void *plan) {
  return gather(call, plan, true);
}
