/* A permuted copy: chooses a method, and the axes that make up a tile's two sides. A side is a
 * group of axes, flattened: those that are fastest in the source, or in the output. Staged tiles
 * are in staged_tiles.c. Listed tiles, here, move single elements by tables of offsets. */
#include "copy/tiling.h"
#include "copy/transpose.h"

enum {
  /* A side stops taking axes at this many bytes. */
  SIDE_BYTES = 1024,
  /* A dense matrix with fewer elements does not repay staging. */
  STAGED_ELEMENTS = 256,
  /* To move one contiguous piece costs about as much as to move this many elements by listed
   * offsets. */
  PIECE_ELEMENTS = 12,
  /* A listed tile's longest side, its usual rows, its size, and how many columns ahead it
   * prefetches. */
  LISTED_SIDE = 256,
  LISTED_ROWS = 96,
  LISTED_BYTES = 16 << 10,
  LISTED_AHEAD = 6,
  SHORTEST_RUN = 12,
};

typedef enum method {
  STAGED,   /* both sides are dense, and vectors are transposed */
  GATHERED, /* the output's side is dense, and the source's offsets are listed */
  SCATTERED /* the offsets of both are listed */
} method;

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

static void take_axis(tiling *job, const tsv_copy_plan *plan, int side, int axis, uint64_t *free) {
  prepend_axis(&job->side[side], plan, axis);
  *free &= ~((uint64_t)1 << axis);
}

/* The output starts with a run that is worth a loop, and with all axes that a tile holds whole. */
static void take_output_run(tiling *job, const tsv_copy_plan *plan, uint64_t *free) {
  for (int axis; (axis = next_axis(job, plan, OUT, *free, true)) >= 0;) {
    const int64_t count = job->side[OUT].count;
    if (count >= SHORTEST_RUN && count * plan->shape[axis] > LISTED_SIDE) return;
    take_axis(job, plan, OUT, axis, free);
  }
}

/* The shorter side chooses first. */
static void choose_sides(tiling *job, const tsv_copy_plan *plan, int rank, method how) {
  job->side[SOURCE].rank = job->side[OUT].rank = job->stack.rank = 0;
  job->side[SOURCE].count = job->side[OUT].count = job->stack.count = 1;
  uint64_t free = ((uint64_t)1 << rank) - 1;
  if (how == GATHERED) take_output_run(job, plan, &free);
  const bool dense[SIDES] = {[SOURCE] = how == STAGED, [OUT] = how != SCATTERED};
  for (;;) {
    int side = job->side[SOURCE].count < job->side[OUT].count ? SOURCE : OUT;
    int axis = next_axis(job, plan, side, free, dense[side]);
    if (axis < 0) {
      side = !side;
      axis = next_axis(job, plan, side, free, dense[side]);
    }
    if (axis < 0) break;
    take_axis(job, plan, side, axis, &free);
  }
  for (int axis = rank - 1; axis >= 0; axis--)
    if (free >> axis & 1) prepend_axis(&job->stack, plan, axis);
}

/* ---- Listed tiles: any strides --------------------------------------------------------------- */

typedef struct list {
  int64_t first, count;
  int64_t offset[SIDES][LISTED_SIDE];
} list;

/* A side's pattern of offsets repeats after this many positions: one step of its outermost axis. */
static int64_t period_of(const axes *side) {
  return side->rank > 1 ? side->count / side->shape[TSV_MAX_PLAN_RANK - side->rank] : 1;
}

/* Lists the offsets of `count` positions from `first` on. The whole periods before `first` are
 * added to the tile's start instead, so that most tiles can share one list. */
static void make_list(list *places, const axes *side, int64_t first, int64_t count, tile *here) {
  const int64_t period = period_of(side), periods = first / period;
  for (int k = 0; k < SIDES && periods; k++)
    here->at[k] += periods * side->steps[k][TSV_MAX_PLAN_RANK - side->rank];
  first -= periods * period;
  if (places->first == first && places->count == count) return;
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
ALWAYS_INLINE void move_one(char *to, const char *from, int64_t width, bool exact, int size) {
  if (exact)
    memcpy(to, from, (size_t)size);
  else if (size)
    copy_ends(to, from, width, size);
  else
    copy_bytes(to, from, width);
}

ALWAYS_INLINE void gather_line(char *to, const char *from, const list *rows, int64_t width,
                               bool exact, int size) {
  const int64_t step = exact ? size : width;
  const int64_t *offset = rows->offset[SOURCE], *end = offset + rows->count;
#pragma GCC unroll 8
  for (; offset < end; offset++, to += step)
    move_one(to, from + *offset, width, exact, size);
}

ALWAYS_INLINE void gather_tile(const tile *here, const list *rows, const list *columns,
                               int64_t width, bool exact, int size) {
  char *const to = here->at[OUT] + rows->offset[OUT][0];
  for (int64_t i = 0; i < columns->count; i++) {
    const int64_t later = min64(i + LISTED_AHEAD, columns->count - 1);
    prefetch_run(to, columns->offset[OUT][later], rows->count * width);
    gather_line(to + columns->offset[OUT][i], here->at[SOURCE] + columns->offset[SOURCE][i], rows,
                width, exact, size);
  }
}

ALWAYS_INLINE void scatter_tile(const tile *here, const list *rows, const list *columns,
                                int64_t width, bool exact, int size) {
  const bool few_rows = rows->count <= SHORT_AXIS && rows->count < columns->count;
  const list *outer = few_rows ? rows : columns, *inner = few_rows ? columns : rows;
  for (int64_t i = 0, count = inner->count; i < outer->count; i++) {
    char *to = here->at[OUT] + outer->offset[OUT][i];
    const char *from = here->at[SOURCE] + outer->offset[SOURCE][i];
    const int64_t later = outer->offset[OUT][min64(i + LISTED_AHEAD, outer->count - 1)];
    prefetch(here->at[OUT], later + inner->offset[OUT][0]);
    prefetch(here->at[OUT], later + inner->offset[OUT][count - 1]);
    for (int64_t j = 0; j < count; j++)
      move_one(to + inner->offset[OUT][j], from + inner->offset[SOURCE][j], width, exact, size);
  }
}

ALWAYS_INLINE void move_listed(const tiling *job, const tile *here, const list *rows,
                               const list *columns, bool exact, int size) {
  if (size && job->gathers)
    gather_tile(here, rows, columns, job->width, exact, size);
  else
    scatter_tile(here, rows, columns, job->width, exact, size);
}

static void move_listed_tiles(int64_t begin, int64_t end, void *arg) {
  const tiling *job = arg;
  list rows = {.first = -1}, columns = {.first = -1};
  for (int64_t number = begin; number < end; number++) {
    tile here = find_tile(job, number);
    make_list(&rows, &job->side[OUT], here.row, here.size.rows, &here);
    make_list(&columns, &job->side[SOURCE], here.column, here.size.columns, &here);
    if (is_element_width(job->width))
      WITH_WIDTH(job->width, move_listed, job, &here, &rows, &columns, true);
    else if (job->width <= SHORT_RUN_BYTES)
      WITH_WIDTH(end_size(job->width), move_listed, job, &here, &rows, &columns, false);
    else
      move_listed(job, &here, &rows, &columns, false, 0);
  }
}

/* In whole periods, if one fits. */
static int64_t listed_length(const axes *side, int64_t wanted) {
  const int64_t length = min64(wanted, LISTED_SIDE), period = period_of(side);
  return period < length ? length - length % period : length;
}

static extent listed_tile(const tiling *job) {
  const extent size = fit_tile(job, LISTED_BYTES / job->width,
                               min64(LISTED_ROWS, ceil_div(LISTED_BYTES / 16, job->width)), 1);
  return (extent){listed_length(&job->side[OUT], size.rows),
                  listed_length(&job->side[SOURCE], size.columns)};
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
  /* A side of 5 to 11 elements is too long for the shuffles of a short axis, and fills only part of
   * a transposed square, so such a matrix must be twice as large to repay staging. */
  const bool awkward = min64(rows, columns) > SHORT_AXIS && min64(rows, columns) < SHORTEST_RUN;
  return rows > 1 && columns > 1 && rows * columns >= STAGED_ELEMENTS << awkward &&
         (shuffled || job->stream) && has_long_pieces(job, SOURCE) && has_long_pieces(job, OUT);
}

/* Leaves the sides as the method needs them. */
static method choose_method(tiling *job, const tsv_copy_plan *plan, int rank) {
  choose_sides(job, plan, rank, STAGED);
  if (repays_staging(job)) return STAGED;
  choose_sides(job, plan, rank, GATHERED);
  if (job->side[OUT].count >= SHORTEST_RUN && job->width <= SHORT_RUN_BYTES) return GATHERED;
  choose_sides(job, plan, rank, SCATTERED);
  return SCATTERED;
}

void ISA(copy_tiles)(const tsv_call *call, const tsv_copy_plan *plan, int rank, int64_t run_bytes,
                     bool stream) {
  tiling job;
  job.base[SOURCE] = address(&plan->source);
  job.base[OUT] = address(&plan->out);
  job.width = run_bytes;
  job.stream = stream;
  const method how = choose_method(&job, plan, rank);
  const bool staged = how == STAGED;
  job.gathers = how == GATHERED;
  if (staged)
    ISA(shape_staged_tiles)(&job);
  else
    job.most = listed_tile(&job);
  job.down = ceil_div(job.side[OUT].count, job.most.rows);
  job.across = ceil_div(job.side[SOURCE].count, job.most.columns);
  tsv_cpu_parallel(call, job.stack.count * job.down * job.across, 2 * area(job.most) * run_bytes,
                   staged ? ISA(move_staged_tiles) : move_listed_tiles, &job);
}
