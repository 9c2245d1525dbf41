/* The axes that are fastest in the source, flattened, make a matrix's columns, those fastest in the
 * output its rows, and the rest a stack of such matrices. So a tile is read and written in long
 * pieces even where every axis is short. */
#include "copy/tiles.h"

#include "common/walk.h"
#include "copy/transpose.h"

enum { SOURCE, OUT, SIDES };

enum {
  TILE_BYTES = 32 << 10,
  SHORT_TILE_BYTES = 4 << 10,
  OUT_PIECE_BYTES = 512,
  STRIP_BYTES = 2048,
  /* A side stops taking axes at this many bytes. */
  SIDE_BYTES = 1024,
  /* A dense matrix with fewer elements does not repay staging. */
  STAGED_ELEMENTS = 256,
  TILE_ROOM = 140 << 10,
  STRIP_ROOM = 40 << 10,
  LISTED_SIDE = 256,
  LISTED_ELEMENTS = 2048,
};

typedef struct axes {
  int rank;
  int64_t count;
  int64_t shape[TSV_MAX_PLAN_RANK], steps[SIDES][TSV_MAX_PLAN_RANK]; /* in bytes */
} axes;

typedef struct tiling {
  char *base[SIDES];
  int64_t width;
  axes side[SIDES], stack;
  extent most; /* of one tile */
  int64_t down, across;
  bool stream;
} tiling;

typedef struct tile {
  char *at[SIDES]; /* of its matrix */
  int64_t row, column;
  extent size;
} tile;

/* ---- Choosing the sides ---------------------------------------------------------------------- */

static void prepend_axis(axes *group, const tsv_copy_plan *plan, int axis) {
  const int slot = TSV_MAX_PLAN_RANK - ++group->rank;
  group->count *= group->shape[slot] = plan->shape[axis];
  group->steps[SOURCE][slot] = stride(&plan->source, axis) * plan->width;
  group->steps[OUT][slot] = stride(&plan->out, axis) * plan->width;
}

ALWAYS_INLINE walk walk_group(const axes *group) {
  const int64_t *const steps[] = {group->steps[SOURCE], group->steps[OUT]};
  return walk_axes(group->shape, TSV_MAX_PLAN_RANK - group->rank, TSV_MAX_PLAN_RANK, SIDES, steps);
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

/* Tiles of about `elements`, with `rows` rows unless a small extent leaves room for more. */
static extent fit_tile(const tiling *job, int64_t elements, int64_t rows, int64_t unit) {
  const extent whole = {job->side[OUT].count, job->side[SOURCE].count};
  rows = min64(whole.rows, round_up(max64(rows, elements / whole.columns), unit));
  return (extent){rows, min64(whole.columns, round_up(max64(1, elements / rows), unit))};
}

static tile find_tile(const tiling *job, int64_t number) {
  const walk stack = walk_group(&job->stack);
  cursor place;
  cursor_seek(&place, &stack, SIDES, number / job->down / job->across);
  const int64_t row = number % job->down * job->most.rows;
  const int64_t column = number / job->down % job->across * job->most.columns;
  return (tile){{job->base[SOURCE] + place.offset[SOURCE], job->base[OUT] + place.offset[OUT]},
                row,
                column,
                {min64(job->most.rows, job->side[OUT].count - row),
                 min64(job->most.columns, job->side[SOURCE].count - column)}};
}

/* ---- Stepping along a side ------------------------------------------------------------------- */

typedef struct stepper {
  walk path;
  cursor place;
  int64_t left;
} stepper;

/* Evenly spaced positions. */
typedef struct stretch {
  int64_t count, offset[SIDES], step[SIDES];
} stretch;

ALWAYS_INLINE void start_stepper(stepper *along, const axes *side, int64_t first, int64_t count) {
  along->path = walk_group(side);
  along->left = count;
  cursor_seek(&along->place, &along->path, SIDES, first);
}

/* At most `most` positions, and at least one if any are left. */
ALWAYS_INLINE stretch next_stretch(stepper *along, int64_t most) {
  const int last = along->path.rank - 1;
  cursor *place = &along->place;
  stretch next = {min64(most, along->left), {place->offset[SOURCE], place->offset[OUT]}, {0, 0}};
  if (last >= 0) {
    next.count = min64(next.count, along->path.shape[last] - place->at[last]);
    place->at[last] += next.count - 1;
    for (int k = 0; k < SIDES; k++) {
      next.step[k] = along->path.strides[k][last];
      place->offset[k] += (next.count - 1) * next.step[k];
    }
    cursor_next(place, &along->path, SIDES);
  }
  along->left -= next.count;
  return next;
}

/* ---- Staged tiles: both sides dense ---------------------------------------------------------- */

/* Rows a power of two apart would share a few sets of the cache. */
static int64_t padded_pitch(int64_t bytes) {
  return bytes % (2 * CACHE_LINE) ? bytes : bytes + CACHE_LINE;
}

static void load_tile(const tiling *job, const tile *here, char *buffer, int64_t pitch) {
  const char *from = here->at[SOURCE] + here->column * job->width;
  stepper rows;
  start_stepper(&rows, &job->side[OUT], here->row, here->size.rows);
  while (rows.left) {
    const stretch next = next_stretch(&rows, rows.left);
    copy_byte_rows(buffer, pitch, from + next.offset[SOURCE], next.step[SOURCE],
                   (extent){next.count, here->size.columns * job->width}, false);
    buffer += next.count * pitch;
  }
}

static void prefetch_rows(const tiling *job, const tile *here, stepper *rows, int64_t count) {
  const int64_t bytes = here->size.columns * job->width;
  const char *from = here->at[SOURCE] + here->column * job->width;
  while (count && rows->left) {
    const stretch next = next_stretch(rows, count);
    const bool joined = next.step[SOURCE] == bytes;
    for (int64_t row = 0; row < (joined ? 1 : next.count); row++)
      prefetch_run(from, next.offset[SOURCE] + row * next.step[SOURCE],
                   joined ? next.count * bytes : bytes);
    count -= next.count;
  }
}

static void store_strip(const tiling *job, const tile *here, stepper *columns, int64_t count,
                        const char *strip, int64_t pitch) {
  char *to = here->at[OUT] + here->row * job->width;
  while (count) {
    const stretch next = next_stretch(columns, count);
    copy_byte_rows(to + next.offset[OUT], next.step[OUT], strip, pitch,
                   (extent){next.count, here->size.rows * job->width}, job->stream);
    strip += next.count * pitch;
    count -= next.count;
  }
}

/* The tile leaves in strips of a few columns, and between those the next tile is prefetched, so
 * that reading, shuffling and writing overlap. */
static void move_staged_tile(const tiling *job, const tile *here, const tile *next) {
  _Alignas(CACHE_LINE) char loaded[TILE_ROOM], strip[STRIP_ROOM];
  const int64_t width = job->width, columns = here->size.columns;
  const int64_t pitch = padded_pitch(columns * width), out_bytes = here->size.rows * width;
  const int64_t out_pitch =
      is_short_axis(columns, width) ? round_up(out_bytes, PLANE_STEP) : out_bytes;
  const int64_t lane = ceil_div(LANE_BYTES, width);
  const int64_t strip_columns = round_up(max64(1, STRIP_BYTES / out_bytes), lane);
  const int64_t rows_a_strip = ceil_div(next->size.rows, ceil_div(columns, strip_columns));
  stepper to, ahead;
  start_stepper(&to, &job->side[SOURCE], here->column, columns);
  start_stepper(&ahead, &job->side[OUT], next->row, next->size.rows);

  load_tile(job, here, loaded, pitch);
  for (int64_t column = 0; column < columns; column += strip_columns) {
    const extent size = {here->size.rows, min64(strip_columns, columns - column)};
    prefetch_rows(job, next, &ahead, rows_a_strip);
    ISA(transpose)(strip, out_pitch, loaded + column * width, pitch, size, width);
    store_strip(job, here, &to, size.columns, strip, out_pitch);
  }
}

static void move_staged_tiles(int64_t begin, int64_t end, void *arg) {
  const tiling *job = arg;
  tile next = find_tile(job, begin);
  for (int64_t number = begin + 1; number <= end; number++) {
    const tile here = next;
    next = number < end ? find_tile(job, number) : (tile){.at = {here.at[SOURCE]}};
    move_staged_tile(job, &here, &next);
  }
  finish_stream(job->stream);
}

static extent staged_tile(const tiling *job) {
  const bool is_short =
      min64(job->side[SOURCE].count, job->side[OUT].count) * job->width < CACHE_LINE;
  const int64_t elements = (is_short ? SHORT_TILE_BYTES : TILE_BYTES) / job->width;
  const int64_t rows = job->width > MAX_WIDTH ? 4096 / job->width : OUT_PIECE_BYTES / job->width;
  return fit_tile(job, elements, rows, ceil_div(CACHE_LINE, job->width));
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

ALWAYS_INLINE void move_listed(const tile *here, const list *outer, const list *inner,
                               int64_t width) {
  const int64_t count = inner->count;
  for (int64_t i = 0; i < outer->count; i++) {
    char *to = here->at[OUT] + outer->offset[OUT][i];
    const char *from = here->at[SOURCE] + outer->offset[SOURCE][i];
    for (int64_t j = 0; j < count; j++)
      copy_bytes(to + inner->offset[OUT][j], from + inner->offset[SOURCE][j], width);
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
      WITH_WIDTH(job->width, move_listed, &here, outer, inner);
    else
      move_listed(&here, outer, inner, job->width);
  }
}

static extent listed_tile(const tiling *job) {
  const extent size = fit_tile(job, LISTED_ELEMENTS, 32, 1);
  return (extent){min64(size.rows, LISTED_SIDE), min64(size.columns, LISTED_SIDE)};
}

void ISA(copy_tiles)(const tsv_call *call, const tsv_copy_plan *plan, int rank, int64_t run_bytes,
                     bool stream) {
  tiling job;
  job.base[SOURCE] = address(&plan->source);
  job.base[OUT] = address(&plan->out);
  job.width = run_bytes;
  job.stream = stream;
  choose_sides(&job, plan, rank, true);
  const bool staged = job.side[SOURCE].rank && job.side[OUT].rank &&
                      job.side[SOURCE].count * job.side[OUT].count >= STAGED_ELEMENTS;
  if (!staged) choose_sides(&job, plan, rank, false);
  job.most = staged ? staged_tile(&job) : listed_tile(&job);
  job.down = ceil_div(job.side[OUT].count, job.most.rows);
  job.across = ceil_div(job.side[SOURCE].count, job.most.columns);
  tsv_cpu_parallel(call, job.stack.count * job.down * job.across, 2 * area(job.most) * run_bytes,
                   staged ? move_staged_tiles : move_listed_tiles, &job);
}
