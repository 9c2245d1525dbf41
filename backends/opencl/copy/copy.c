/* Copies and selections. Two regimes: packets along the output's rows, and tiles where the source
 * is densest along another axis. */
#include "copy/copy.h"

#include "kernels.h"

extern const char select_source[], tiles_source[];

/* A smaller tile leaves most of its group idle. Packets skip through a few channels cheaply. */
enum { SMALLEST_TILE = 128, FEW_CHANNELS = 4, NO_AXIS = -1 };

static tsv_status select_packets(const batch *work, const axes *space, int width,
                                 const tsv_operand *x, const tsv_operand *mask,
                                 const tsv_operand *value, const tsv_operand *out) {
  spill rest = {0};
  const bool neighbours = lines_up(space, COPY_OUT, width);
  select_job job = {.places = packets_of(space, PACKET_BYTES / width, neighbours, &rest),
                    .x = immediate_of(x->immediate, width),
                    .value = immediate_of(value->immediate, width)};
  return enqueue(work,
                 &(launch){select_source, "select_packets", moving(width), job.places.count,
                           JOB(job), &rest,
                           BUFFERS(out->handle, buffer_of(x), buffer_of(mask), buffer_of(value))});
}

/* The axis that tiles span besides the last, or NO_AXIS if packets do as well. */
static int axis_to_tile(const axes *space) {
  const line *last = last_axis(space);
  int64_t least = magnitude(last->strides.of[COPY_X]);
  int found = NO_AXIS;
  for (int k = 0; k < space->rank - 1; k++) {
    const int64_t stride = magnitude(space->lines[k].strides.of[COPY_X]);
    if (stride == 0 || stride >= least) continue;
    least = stride;
    found = k;
  }
  const int64_t extent = found == NO_AXIS ? 0 : space->lines[found].extent;
  const bool suits = extent > FEW_CHANNELS && extent * last->extent >= SMALLEST_TILE;
  return suits ? found : NO_AXIS;
}

/* Makes an axis count tiles of 2^log2 elements, and an operand count down what is left of it. */
static tile_side cut_side(axes *space, int place, int log2, int operand) {
  line *cut = &space->lines[place];
  const tile_side side = {log2, cut->strides};
  space->origin.of[operand] = cut->extent;
  cut->strides.of[operand] = -1;
  cut->extent = divide_up(cut->extent, 1 << log2);
  for (int which = 0; which < OPERANDS; which++)
    cut->strides.of[which] *= 1 << log2;
  return side;
}

static tsv_status copy_tiles(const batch *work, axes space, int along_x, int width, void *x,
                             void *out) {
  /* A tile is square, unless one axis is short and leaves its room to the other. */
  const int room = log2_up(work->group * smaller(TILE_ITEM_ELEMENTS, TILE_ITEM_BYTES / width));
  const int x_wants = log2_up(smaller(space.lines[along_x].extent, work->group));
  const int out_wants = log2_up(smaller(last_axis(&space)->extent, work->group));
  const int out_log2 = (int)smaller(out_wants, larger(room - room / 2, room - x_wants));
  const int x_log2 = (int)smaller(x_wants, room - out_log2);

  spill rest = {0};
  tile_job job = {0};
  job.along_out = cut_side(&space, space.rank - 1, out_log2, ALONG_OUT);
  job.along_x = cut_side(&space, along_x, x_log2, ALONG_X);
  merge_axes(&space);
  job.corners = walk_of(&space, &rest);
  return enqueue(work,
                 &(launch){tiles_source, "copy_tiles", moving(width),
                           count_places(&space) * work->group, JOB(job), &rest, BUFFERS(out, x)});
}

tsv_status copy_elements(const batch *work, const axes *space, int width, const tsv_operand *x,
                         const tsv_operand *out) {
  static const tsv_operand absent;
  const int along_x = axis_to_tile(space);
  if (along_x == NO_AXIS) return select_packets(work, space, width, x, &absent, &absent, out);
  return copy_tiles(work, *space, along_x, width, x->handle, out->handle);
}

tsv_status run_copy(const tsv_call *call, const void *given) {
  const tsv_copy_plan *plan = given;
  axes space = axes_of(plan->rank, plan->shape);
  set_operand(&space, COPY_OUT, &plan->out, plan->width);
  set_operand(&space, COPY_X, &plan->source, plan->width);
  batch work;
  TSV_TRY(begin_batch(&work, call));
  return end_batch(&work, copy_elements(&work, &space, plan->width, &plan->source, &plan->out));
}

tsv_status run_select(const tsv_call *call, const void *given) {
  const tsv_select_plan *plan = given;
  axes space = axes_of(plan->rank, plan->shape);
  set_operand(&space, COPY_OUT, &plan->out, plan->width);
  set_operand(&space, COPY_X, &plan->x, plan->width);
  set_operand(&space, COPY_MASK, &plan->mask, 1);
  set_operand(&space, COPY_VALUE, &plan->value, plan->width);
  batch work;
  TSV_TRY(begin_batch(&work, call));
  return end_batch(&work, select_packets(&work, &space, plan->width, &plan->x, &plan->mask,
                                         &plan->value, &plan->out));
}
