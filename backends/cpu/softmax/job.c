#include "softmax/job.h"

enum {
  FEWEST_COLUMNS = 4,
  /* Up to this length, COLUMNS takes rows in one block. */
  SHORT_COLUMN = 32,
  /* Longer ones go in smaller tiles, whose lines fit the L1 cache even a power of two apart. */
  COLUMN_TILE_BYTES = 8 * GROUP_BYTES,
  SPANS_PER_THREAD = 4,
};

static regime pick_regime(const job *work) {
  const operand *x = &work->operands[X];
  const bool rows_are_nearer = x->across_rows && abs64(x->across_rows) < abs64(x->along_row);
  if (rows_are_nearer && work->last_rows >= FEWEST_COLUMNS) return COLUMNS;
  if (work->length <= NARROW_LENGTH) return NARROW;
  return ROWS;
}

/* Spares a small call the divisions. */
static int64_t pieces_of(int64_t count, int64_t size) {
  return count <= size ? 1 : ceil_div(count, size);
}

static int64_t block_length_for(const job *work, int real_bytes) {
  if (work->regime == ROWS) return elements_in(TILE_BYTES, real_bytes);
  if (work->regime == NARROW || work->length <= SHORT_COLUMN) return work->length;
  return COLUMN_TILE_BYTES / min64(round_up(work->last_rows * real_bytes, CACHE_LINE), GROUP_BYTES);
}

/* The bytes of one number a row, for as many rows as a tile holds. */
static int group_bytes_for(regime layout, int length, int real_bytes) {
  switch (layout) {
  case NARROW: return NARROW_TILE_BYTES / MATH_BYTES / length * MATH_BYTES;
  case ROWS: return TILE_BYTES / (int)round_up(length * real_bytes, MATH_BYTES) * real_bytes;
  default: return TILE_BYTES / CACHE_LINE / length * CACHE_LINE;
  }
}

static void size_tiles(job *work) {
  const int real_bytes = work->dtype == TSV_FLOAT64 ? 8 : 4;
  work->block_length = max64(1, min64(work->length, block_length_for(work, real_bytes)));
  const int group_bytes = group_bytes_for(work->regime, (int)work->block_length, real_bytes);
  work->group_rows = elements_in(min64(group_bytes, GROUP_BYTES), real_bytes);
  work->blocks = pieces_of(work->length, work->block_length);
  work->last_groups = pieces_of(work->last_rows, work->group_rows);
}

static void visit_groups(int64_t begin, int64_t end, void *arg) {
  const job *work = arg;
  int64_t outer = begin ? begin / work->last_groups : 0;
  int64_t row = (begin - outer * work->last_groups) * work->group_rows;
  cursor place;
  cursor_seek(&place, &work->outer, OPERANDS, outer);
  for (int64_t item = begin; item < end; item++) {
    group rows = {.job = work,
                  .number = outer * work->last_rows + row,
                  .rows = min64(work->group_rows, work->last_rows - row)};
    for (int k = 0; k < OPERANDS; k++) {
      const operand *o = &work->operands[k];
      if (o->start) rows.start[k] = o->start + place.offset[k] * o->width + row * o->across_rows;
    }
    work->visit(&rows);
    row += rows.rows;
    if (row == work->last_rows) {
      row = 0;
      outer++;
      cursor_next(&place, &work->outer, OPERANDS);
    }
  }
  finish_stream(work->stream);
}

/* A span is a power of two of blocks, and so a whole branch of reduce.h's tree. */
static tsv_status share_groups(const tsv_call *call, job *work, int64_t groups,
                               int64_t tile_bytes) {
  work->team = call;
  work->span_blocks = 1;
  while (work->span_blocks * 2 * SPANS_PER_THREAD * call->threads < work->blocks)
    work->span_blocks *= 2;
  work->span_bytes = work->span_blocks * tile_bytes;
  const int64_t spans = ceil_div(work->blocks, work->span_blocks);
  TSV_TRY(call->scratch(call, (size_t)spans * 3 * GROUP_BYTES, &work->span_results));
  tsv_cpu_parallel(call, groups, 0, visit_groups, work);
  return TSV_OK;
}

static void describe(job *work, const request *wanted) {
  const int last = wanted->rank - 1;
  const int width = float_width(wanted->dtype);
  const int widths[OPERANDS] = {width, width, 1, float_width(wanted->out_dtype)};
  const int64_t *strides[OPERANDS];
  for (int k = 0; k < OPERANDS; k++) {
    const tsv_operand *o = wanted->operands[k];
    strides[k] = o->strides;
    work->operands[k] =
        (operand){address(o), widths[k], stride(o, 0) * widths[k], stride(o, last) * widths[k]};
  }
  work->plan = wanted->plan;
  work->visit = wanted->visit;
  work->dtype = wanted->dtype;
  work->out_dtype = wanted->out_dtype;
  work->length = wanted->shape[0];
  work->last_rows = wanted->shape[last];
  work->outer = walk_axes(wanted->shape, 1, last, OPERANDS, strides);
  const int64_t elements = work->outer.count * work->last_rows * work->length;
  work->stream = wanted->may_stream && should_stream(elements, widths[OUT]);
  work->team = NULL;
}

tsv_status ISA(run_softmax_job)(const tsv_call *call, const request *wanted) {
  job work;
  describe(&work, wanted);
  work.regime = pick_regime(&work);
  size_tiles(&work);

  /* An exponential costs about what moving this much does, whatever the type in memory. */
  const int64_t element_bytes = work.dtype == TSV_FLOAT64 ? 16 : 8;
  const int64_t tile_bytes =
      min64(work.group_rows, work.last_rows) * work.block_length * element_bytes;
  const int64_t groups = work.outer.count * work.last_groups;
  /* Sharing wakes the threads twice a group, so it must bring in clearly more of them. */
  if (work.blocks > 1 && groups < tsv_cpu_threads_for(call, work.blocks * (tile_bytes / 2)))
    return share_groups(call, &work, groups, tile_bytes);
  tsv_cpu_parallel(call, groups, work.blocks * tile_bytes, visit_groups, &work);
  return TSV_OK;
}
