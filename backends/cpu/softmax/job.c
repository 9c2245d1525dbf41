#include "softmax/job.h"

enum {
  FEWEST_COLUMNS = 4,
  /* Up to this length, COLUMNS takes rows in one block. */
  SHORT_COLUMN = 32,
  COLUMN_BLOCK = TILE_BYTES / GROUP_BYTES,
  SPANS_PER_THREAD = 4,
};

static regime pick_regime(const job *work) {
  const operand *x = &work->operands[X];
  const bool rows_are_nearer = x->across_rows && abs64(x->across_rows) < abs64(x->along_row);
  if (rows_are_nearer && work->last_rows >= FEWEST_COLUMNS) return COLUMNS;
  if (work->length <= NARROW_LENGTH) return NARROW;
  return ROWS;
}

/* How many pieces of `size` a buffer of `bytes` holds. Short numbers divide faster. */
static int64_t pieces_in(int bytes, int64_t size) { return bytes / (int)size; }

static void size_tiles(job *work) {
  const int64_t real_bytes = work->dtype == TSV_FLOAT64 ? 8 : 4;
  const int64_t length = max64(work->length, 1);
  int64_t rows;
  switch (work->regime) {
  case NARROW:
    work->block_length = length;
    rows = pieces_in(NARROW_TILE_BYTES / MATH_BYTES, length) * pieces_in(MATH_BYTES, real_bytes);
    break;
  case ROWS:
    work->block_length = min64(length, pieces_in(TILE_BYTES, real_bytes));
    rows =
        pieces_in(TILE_BYTES / MATH_BYTES, ceil_div(work->block_length * real_bytes, MATH_BYTES));
    break;
  default:
    work->block_length = length <= SHORT_COLUMN ? length : COLUMN_BLOCK;
    rows =
        pieces_in(TILE_BYTES / CACHE_LINE, work->block_length) * pieces_in(CACHE_LINE, real_bytes);
  }
  work->group_rows = min64(rows, pieces_in(GROUP_BYTES, real_bytes));
  work->blocks = ceil_div(length, work->block_length);
  work->last_groups = ceil_div(work->last_rows, work->group_rows);
}

static void visit_groups(int64_t begin, int64_t end, void *arg) {
  const job *work = arg;
  int64_t outer = begin / work->last_groups;
  int64_t row = begin % work->last_groups * work->group_rows;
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
  work->stream = work->operands[OUT].start && should_stream(elements, widths[OUT]);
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
