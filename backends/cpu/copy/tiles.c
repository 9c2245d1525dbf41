#include "copy/tiling.h"
#include "copy/transpose.h"

enum {
  /* A side stops taking axes at this many bytes. */
  SIDE_BYTES = 1024,
  /* A dense matrix with fewer elements does not repay staging. */
  STAGED_ELEMENTS = 256,
  /* Moving a piece costs about what listing this many elements does. */
  PIECE_ELEMENTS = 12,
  LISTED_SIDE = 256,
  LISTED_ROWS = 96,
  LISTED_BYTES = 16 << 10,
  LISTED_AHEAD = 8,
};

/* ---- Choosing the sides ---------------------------------------------------------------------- */

static void prepend_axis(axes *group, const tsv_copy_plan *plan, int axis) {
  const int slot = TSV_MAX_PLAN_RANK - ++group->rank;
  group->count *= group->shape[slot] = plan->shape[axis];
  group->steps[SOURCE][slot] = stride(&plan->source, axis) * plan->width;
  group->steps[OUT][slot] = stride(&plan->out, axis) * plan->width;
}

/* The free axis that should extend a side, or -1. If `dense`, it must continue the side's run. */
static int next_axis(const tiling *job, const tsv_copy_plan *plan, int side, uint64_t free,
                     bool dense) {
  const tsv_operand *operand = side == SOURCE ? &plan->source : &plan->out;
  const int64_t bytes = job->side[side].count * job->width;
  int best = -1;
  for (; free && bytes < SIDE_BYTES; free &= free - 1) {
    const int axis = __builtin_ctzll(free);
    const int64_t step = stride(operand, axis) * plan->width;
    if (dense ? step != bytes : step == 0) continue;
    if (best < 0 || abs64(step) < abs64(stride(operand, best) * plan->width)) best = axis;
  }
  return best;
}

/* The shorter side chooses first. */
static void choose_sides(tiling *job, const tsv_copy_plan *plan, int rank, bool dense) {
  job->side[SOURCE].rank = job->side[OUT].rank = job->stack.rank = 0;
  job->side[SOURCE].count = job->side[OUT].count = job->stack.count = 1;
  uint64_t free = ((uint64_t)1 << rank) - 1;
  for (;;) {
    int side = job->side[SOURCE].count < job->side[OUT].count ? SOURCE : OUT;
    int axis = next_axis(job, plan, side, free, dense);
    if (axis < 0) axis = next_axis(job, plan, side = !side, free, dense);
    if (axis < 0) break;
    prepend_axis(&job->side[side], plan, axis);
    free &= ~((uint64_t)1 << axis);
  }
  for (int axis = rank - 1; axis >= 0; axis--)
    if (free >> axis & 1) prepend_axis(&job->stack, plan, axis);
}

/* ---- Listed tiles: any strides --------------------------------------------------------------- */

typedef struct list {
  int64_t first, count;
  int64_t offset[SIDES][LISTED_SIDE];
} list;

static void make_list(list *places, const axes *side, int64_t first, int64_t count) {
  if (places->first == first) return;
  places->first = first;
  stepper along;
  start_stepper(&along, side, first, count);
  for (places->count = 0; along.left;) {
    const stretch next = next_stretch(&along, along.left);
    for (int64_t i = 0; i < next.count; i++)
      for (int k = 0; k < SIDES; k++)
        places->offset[k][places->count + i] = next.offset[k] + i * next.step[k];
    places->count += next.count;
  }
}

/* `size` is the width if `exact`; else that of a run's ends, or 0 for a long one. */
ALWAYS_INLINE void move_listed(const tile *here, const list *outer, const list *inner,
                               int64_t width, bool exact, int size) {
  const int64_t count = inner->count;
  for (int64_t i = 0; i < outer->count; i++) {
    char *to = here->at[OUT] + outer->offset[OUT][i];
    const char *from = here->at[SOURCE] + outer->offset[SOURCE][i];
    const int64_t later = min64(i + LISTED_AHEAD, outer->count - 1);
    prefetch(here->at[OUT], outer->offset[OUT][later] + inner->offset[OUT][0]);
    prefetch(here->at[OUT], outer->offset[OUT][later] + inner->offset[OUT][count - 1]);
#pragma GCC unroll 4
    for (int64_t j = 0; j < count; j++) {
      char *place = to + inner->offset[OUT][j];
      const char *element = from + inner->offset[SOURCE][j];
      if (size)
        copy_ends(place, element, exact ? size : width, size);
      else
        copy_bytes(place, element, width);
    }
  }
}

static void move_listed_tiles(int64_t begin, int64_t end, void *arg) {
  const tiling *job = arg;
  list rows, columns;
  rows.first = columns.first = -1;
  rows.count = columns.count = 0;
  for (int64_t number = begin; number < end; number++) {
    const tile here = find_tile(job, number);
    make_list(&rows, &job->side[OUT], here.row, here.size.rows);
    make_list(&columns, &job->side[SOURCE], here.column, here.size.columns);
    const bool few_rows = rows.count <= SHORT_AXIS && rows.count < columns.count;
    const list *outer = few_rows ? &rows : &columns, *inner = few_rows ? &columns : &rows;
    if (is_element_width(job->width))
      WITH_WIDTH(job->width, move_listed, &here, outer, inner, job->width, true);
    else if (job->width <= SHORT_RUN_BYTES)
      WITH_WIDTH(end_size(job->width), move_listed, &here, outer, inner, job->width, false);
    else
      move_listed(&here, outer, inner, job->width, false, 0);
  }
}

static extent listed_tile(const tiling *job) {
  const extent size = fit_tile(job, LISTED_BYTES / job->width,
                               min64(LISTED_ROWS, ceil_div(LISTED_BYTES / 16, job->width)), 1);
  return (extent){min64(size.rows, LISTED_SIDE), min64(size.columns, LISTED_SIDE)};
}

/* Whether a side's dense pieces are long, or follow each other in long stretches. */
static bool has_long_pieces(const tiling *job, int side) {
  const int64_t length = job->side[side].count, last = TSV_MAX_PLAN_RANK - 1;
  const axes *across = &job->side[!side];
  const bool joined = across->steps[side][last] == length * job->width;
  return length >= PIECE_ELEMENTS || length * job->width >= CACHE_LINE ||
         (length * across->shape[last] >= 4 * PIECE_ELEMENTS &&
          (joined || 2 * length >= PIECE_ELEMENTS));
}

static bool repays_staging(const tiling *job) {
  const int64_t rows = job->side[OUT].count, columns = job->side[SOURCE].count;
  const bool shuffled = job->width < LANE_BYTES && is_element_width(job->width);
  return rows > 1 && columns > 1 && rows * columns >= STAGED_ELEMENTS &&
         (shuffled || job->stream) && has_long_pieces(job, SOURCE) && has_long_pieces(job, OUT);
}

void ISA(copy_tiles)(const tsv_call *call, const tsv_copy_plan *plan, int rank, int64_t run_bytes,
                     bool stream) {
  tiling job;
  job.base[SOURCE] = address(&plan->source);
  job.base[OUT] = address(&plan->out);
  job.width = run_bytes;
  job.stream = stream;
  choose_sides(&job, plan, rank, true);
  const bool staged = repays_staging(&job);
  if (!staged) choose_sides(&job, plan, rank, false);
  if (staged)
    ISA(shape_staged_tiles)(&job);
  else
    job.most = listed_tile(&job);
  job.down = ceil_div(job.side[OUT].count, job.most.rows);
  job.across = ceil_div(job.side[SOURCE].count, job.most.columns);
  tsv_cpu_parallel(call, job.stack.count * job.down * job.across, 2 * area(job.most) * run_bytes,
                   staged ? ISA(move_staged_tiles) : move_listed_tiles, &job);
}
