#include "softmax/job.h"

#include "softmax/formula.h"

enum {
  FEWEST_COLUMNS = 4,
  /* Up to this length, COLUMNS takes rows in one block. */
  SHORT_COLUMN = 32,
  /* Lines that lie a multiple of this apart share few sets of the L1 cache, so they go in smaller
   * tiles. */
  ALIASING_BYTES = 2048,
  ALIASED_TILE_BYTES = 8 * GROUP_BYTES,
  PIECES_PER_THREAD = 4,
  /* A tile's size is a multiple of this, so that each of its buffers is aligned. */
  TILE_GRAIN = 1 << 10,
};

static regime pick_regime(const request *wanted) {
  const int last = wanted->rank - 1;
  const int64_t along = stride(wanted->operands[X], 0), across = stride(wanted->operands[X], last);
  const bool rows_are_nearer = across && abs64(across) < abs64(along);
  if (rows_are_nearer && wanted->shape[last] >= FEWEST_COLUMNS) return COLUMNS;
  if (wanted->shape[0] <= NARROW_LENGTH) return NARROW;
  return ROWS;
}

/* Spares a small call the divisions. */
static int64_t pieces_of(int64_t count, int64_t size) {
  return count <= size ? 1 : ceil_div(count, size);
}

/* Strides are in elements. */
ALWAYS_INLINE bool fits_vectors(const job *work, int64_t along_row, int64_t across_rows) {
  if (work->regime == ROWS) return along_row == 1;
  if (work->regime == COLUMNS) return across_rows == 1;
  return (along_row == 1 || work->length == 1) &&
         (across_rows == work->length || work->last_rows == 1);
}

_Static_assert(TILE_BYTES <= BUFFER_BYTES && FACTORS * NARROW_TILE_BYTES <= BUFFER_BYTES,
               "a tile with no copies has its usual size");

/* Reducing takes a buffer for the staged tile, and mapping one for each factor of narrow rows.
 * Both take one for each operand that they copy; the output shares that of the gradient. */
static int tile_bytes_for(const job *work, int factors) {
  const operand *o = work->operands;
  const bool narrow = work->regime == NARROW;
  const int usual = narrow ? NARROW_TILE_BYTES : TILE_BYTES;
  if (!(o[X].copied | o[GRAD].copied | o[MASK].copied | o[OUT].copied)) return usual;
  const int reducing = 1 + o[X].copied + o[GRAD].copied;
  const int mapping = (narrow ? factors : 0) + o[X].copied + (o[GRAD].copied || o[OUT].copied);
  const int quarters = 4 * (reducing > mapping ? reducing : mapping) + o[MASK].copied;
  if (usual * quarters <= 4 * BUFFER_BYTES) return usual;
  return 4 * BUFFER_BYTES / quarters / TILE_GRAIN * TILE_GRAIN;
}

static int64_t block_length_for(const job *work, int real_bytes) {
  if (work->regime == ROWS) return elements_in(work->tile_bytes, real_bytes);
  if (work->regime == NARROW || work->length <= SHORT_COLUMN) return work->length;
  const bool aliased = work->operands[X].along_row % ALIASING_BYTES == 0;
  return min64(work->tile_bytes, aliased ? ALIASED_TILE_BYTES : TILE_BYTES) /
         min64(round_up(work->last_rows * real_bytes, CACHE_LINE), GROUP_BYTES);
}

/* The bytes of one number a row, for as many rows as a tile holds. */
static int group_bytes_for(const job *work, int real_bytes) {
  const int bytes = work->tile_bytes, length = (int)work->block_length;
  switch (work->regime) {
  case NARROW: return bytes / MATH_BYTES / length * MATH_BYTES;
  case ROWS: return bytes / (int)round_up(length * real_bytes, MATH_BYTES) * real_bytes;
  default: return bytes / CACHE_LINE / length * CACHE_LINE;
  }
}

static void size_tiles(job *work, const request *wanted) {
  const int real_bytes = work->dtype == TSV_FLOAT64 ? 8 : 4;
  work->tile_bytes = tile_bytes_for(work, wanted->factors);
  work->block_length = max64(1, min64(work->length, block_length_for(work, real_bytes)));
  work->group_rows = elements_in(min64(group_bytes_for(work, real_bytes), GROUP_BYTES), real_bytes);
  work->blocks = pieces_of(work->length, work->block_length);
  work->last_groups = pieces_of(work->last_rows, work->group_rows);
  work->groups = work->outer.count * work->last_groups;
}

static void visit_pieces(int64_t first_piece, int64_t end_piece, void *arg) {
  const job *work = arg;
  const int64_t begin = first_piece * work->piece_groups;
  const int64_t end = min64(end_piece * work->piece_groups, work->groups);
  char *pending = work->pending ? work->pending + first_piece * work->pending_bytes : NULL;
  int64_t outer = begin ? begin / work->last_groups : 0;
  int64_t row = (begin - outer * work->last_groups) * work->group_rows;
  cursor place;
  cursor_seek(&place, &work->outer, OPERANDS, outer);
  for (int64_t item = begin; item < end; item++) {
    group rows = {.job = work,
                  .number = outer * work->last_rows + row,
                  .rows = min64(work->group_rows, work->last_rows - row),
                  .pending = pending};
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

/* Each piece gets three numbers a row for each level of reduce.h's tree over `blocks`. That can be
 * 3 KB a level, which is too much for the stack. */
static tsv_status take_pending(const tsv_call *call, job *work, int64_t pieces, int64_t blocks) {
  const int levels = 64 - __builtin_clzll((uint64_t)blocks);
  const int64_t rows = min64(work->group_rows, work->last_rows);
  work->number_bytes = round_up(rows * (work->dtype == TSV_FLOAT64 ? 8 : 4), CACHE_LINE);
  work->pending_bytes = 3 * work->number_bytes * levels;
  void *scratch;
  TSV_TRY(call->scratch(call, (size_t)(pieces * work->pending_bytes), &scratch));
  work->pending = scratch;
  return TSV_OK;
}

/* A span is a power of two of blocks, and so a whole branch of reduce.h's tree. */
static tsv_status share_groups(const tsv_call *call, job *work, bool reduces, int64_t tile_cost) {
  work->sharing_call = call;
  work->span_blocks = 1;
  while (work->span_blocks * 2 * PIECES_PER_THREAD * call->threads < work->blocks)
    work->span_blocks *= 2;
  work->span_bytes = work->span_blocks * tile_cost;
  const int64_t spans = ceil_div(work->blocks, work->span_blocks);
  if (reduces) TSV_TRY(take_pending(call, work, spans, work->span_blocks));
  tsv_cpu_parallel(call, work->groups, 0, visit_pieces, work);
  return TSV_OK;
}

/* Each thread gets whole groups. */
static tsv_status assign_whole_groups(const tsv_call *call, job *work, bool reduces,
                                      int64_t group_cost) {
  int64_t pieces = work->groups;
  if (reduces && work->blocks > 1) {
    const int64_t threads = tsv_cpu_threads_for(call, work->groups * group_cost);
    work->piece_groups = pieces_of(work->groups, threads > 1 ? threads * PIECES_PER_THREAD : 1);
    pieces = pieces_of(work->groups, work->piece_groups);
    TSV_TRY(take_pending(call, work, pieces, work->blocks));
  }
  tsv_cpu_parallel(call, pieces, work->piece_groups * group_cost, visit_pieces, work);
  return TSV_OK;
}

static void describe(job *work, const request *wanted) {
  const int last = wanted->rank - 1;
  const int width = float_width(wanted->dtype), real_bytes = width == 8 ? 8 : 4;
  const int widths[OPERANDS] = {width, wanted->one_a_row >> GRAD & 1 ? real_bytes : width, 1,
                                float_width(wanted->out_dtype)};
  work->length = wanted->shape[0];
  work->last_rows = wanted->shape[last];
  const int64_t *strides[OPERANDS];
#pragma GCC unroll 4
  for (int k = 0; k < OPERANDS; k++) {
    const tsv_operand *o = wanted->operands[k];
    strides[k] = o->strides;
    const int64_t along = stride(o, 0), across = stride(o, last);
    const bool has_tiles = o->strides && !(wanted->one_a_row >> k & 1);
    work->operands[k] =
        (operand){address(o), widths[k], has_tiles && !fits_vectors(work, along, across),
                  along * widths[k], across * widths[k]};
  }
  work->plan = wanted->plan;
  work->visit = wanted->visit;
  work->dtype = wanted->dtype;
  work->out_dtype = wanted->out_dtype;
  work->outer = walk_axes(wanted->shape, 1, last, OPERANDS, strides);
  const int64_t elements = work->outer.count * work->last_rows * work->length;
  work->stream = wanted->may_stream && should_stream(elements, widths[OUT]);
  work->piece_groups = 1;
  work->pending = NULL;
  work->sharing_call = NULL;
}

tsv_status ISA(run_softmax_job)(const tsv_call *call, const request *wanted) {
  job work;
  work.regime = pick_regime(wanted);
  describe(&work, wanted);
  size_tiles(&work, wanted);

  /* An exponential costs about what moving this much does, whatever the type in memory. */
  const int64_t element_bytes = work.dtype == TSV_FLOAT64 ? 16 : 8;
  const int64_t tile_cost =
      min64(work.group_rows, work.last_rows) * work.block_length * element_bytes;
  /* Sharing wakes the threads twice a group, so it must bring in clearly more of them. */
  if (work.blocks > 1 && work.groups < tsv_cpu_threads_for(call, work.blocks * (tile_cost / 2)))
    return share_groups(call, &work, wanted->reduces, tile_cost);
  return assign_whole_groups(call, &work, wanted->reduces, work.blocks * tile_cost);
}
