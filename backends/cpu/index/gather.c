/* index_select, and the gradient of index_add's source. A thread takes blocks of the output, of up
 * to 32 KB, and copies into each the rows or elements that its indices name. */
#include "copy/blocks.h"
#include "index/rows.h"
#include "kernels.h"

enum { X, OUT, OPERANDS };

enum {
  BLOCK_BYTES = 4096,
  /* For blocks that are written in place, and so need not fit the buffer. */
  DIRECT_BLOCK_BYTES = 32 << 10,
  /* The rows of a smaller table come from the cache as fast as prefetches could ask for them. */
  UNPREFETCHED_TABLE_BYTES = 4 * NEAR_BYTES,
  /* Shorter rows, unless of whole lines, lose more in the buffer than streaming saves. The second
   * limit is for a table that stays in the cache, so that only the output waits for memory. */
  STREAMED_ROW_BYTES = 512,
  STREAMED_CACHED_ROW_BYTES = 16,
  PAGES_AT_ONCE = MOST_ROWS_AHEAD / 2,
};

/* The plan's axes, with the indexed one moved to where the output has it: last, or just before. */
typedef struct job {
  const tsv_gather_plan *plan;
  indices index;
  int64_t shape[TSV_MAX_PLAN_RANK], strides[OPERANDS][TSV_MAX_PLAN_RANK];
  blocks grid;
  bool index_is_last, scaled, stream;
  bool in_place; /* blocks are written where they belong, and not through the buffer */
} job;

/* The runs of `x` that some raw indices name. */
typedef struct picks {
  const char *x;
  int64_t step;
  int64_t bytes, column_step; /* of one run */
  const int64_t *raw;
  int64_t first;        /* the place of `raw` in the index */
  int64_t count, known; /* `known` indices may be looked at, for prefetching */
  bounds axis;
  bool far;      /* whether the runs are worth prefetching */
  bool unmapped; /* and whether they lie on more pages than a core remembers */
  bool stream;
} picks;

/* How one run moves: as an element, as two ends, as any bytes, past the cache, or with a stride. */
typedef enum move { ELEMENT, ENDS, BYTES, STREAMED, STRIDED } move;

/* Writes run `i`, or zeros for a skipped index, and says whether it was that. */
ALWAYS_INLINE bool pick_one(char *to, const picks *from, int64_t i, move how, int width) {
  const int64_t bytes = how == ELEMENT ? width : from->bytes;
  to += i * bytes;
  uint64_t target;
  if (!find_target(from->raw + i, from->axis, &target)) {
    memset(to, 0, (size_t)bytes);
    return true;
  }
  const char *run = from->x + (int64_t)target * from->step;
  switch (how) {
  case ELEMENT: memcpy(to, run, (size_t)width); break;
  case ENDS: copy_ends(to, run, bytes, width); break;
  case BYTES: copy_bytes(to, run, bytes); break;
  case STREAMED: stream_bytes(to, run, bytes, true); break;
  default: copy_run(to, width, run, from->column_step, elements_in(bytes, width), width, false);
  }
  return false;
}

/* Hides TLB misses: a prefetch waits for its page's address, and the waits of a burst overlap. */
ALWAYS_INLINE void prefetch_pages(const picks *from, int64_t i) {
  for (int64_t j = i + PAGES_AT_ONCE; j < min64(i + 2 * PAGES_AT_ONCE, from->known); j++)
    prefetch(from->x, (int64_t)((uint64_t)from->raw[j] * (uint64_t)from->step));
}

ALWAYS_INLINE bool pick_by(char *to, picks from, move how, int width) {
  const bool runs = how == BYTES || how == STREAMED;
  const int64_t ahead = runs && from.far ? min64(MOST_ROWS_AHEAD, PREFETCH_BYTES / from.bytes) : 0;
  bool skipped = false;
  int64_t i = 0;
  for (; how == ELEMENT && i + INDEX_LINE <= from.count; i += INDEX_LINE) {
    prefetch(from.raw + i, PREFETCH_BYTES);
#pragma GCC unroll 8
    for (int j = 0; j < INDEX_LINE; j++)
      if (pick_one(to, &from, i + j, how, width)) skipped = true;
  }
  for (; i < from.count; i++) {
    if (ahead && i + ahead < from.known)
      prefetch_run(from.x, (int64_t)((uint64_t)from.raw[i + ahead] * (uint64_t)from.step),
                   from.bytes);
    if (runs && from.unmapped && (from.first + i) % PAGES_AT_ONCE == 0) prefetch_pages(&from, i);
    if (pick_one(to, &from, i, how, width)) skipped = true;
    keep_loop_as_written();
  }
  return skipped;
}

ALWAYS_INLINE bool pick_elements(char *to, picks from, int width) {
  if (from.step != width) return pick_by(to, from, ELEMENT, width);
  from.step = width; /* now a constant */
  return pick_by(to, from, ELEMENT, width);
}

static bool pick_runs(char *to, const picks *from, int width) {
  if (from->column_step != width && from->bytes > width) return pick_by(to, *from, STRIDED, width);
  if (from->stream) return pick_by(to, *from, STREAMED, width);
  if (is_element_width(from->bytes)) return WITH_WIDTH(from->bytes, pick_elements, to, *from);
  if (from->bytes > SHORT_RUN_BYTES) return pick_by(to, *from, BYTES, width);
  return WITH_WIDTH(end_size(from->bytes), pick_by, to, *from, ENDS);
}

static void pick(const job *work, char *to, const picks *from) {
  const tsv_gather_plan *plan = work->plan;
  const bool skipped = pick_runs(to, from, plan->width);
  if (!work->scaled) return;
  const tsv_dtype kind = kind_of(plan->dtype);
  ISA(scale_row)
  (to, elements_in(from->count * from->bytes, plan->width), read_alpha(plan->alpha, kind), kind);
  /* alpha times zero may be -0 or NaN. */
  for (int64_t i = 0; skipped && i < from->count; i++)
    if (target_or_size(from->raw + i, from->axis) == from->axis.size)
      memset(to + i * from->bytes, 0, (size_t)from->bytes);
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

/* The bytes that `x` spans along the indexed axis. */
static int64_t table_bytes(const job *work) {
  return abs64(stride(&work->plan->x, 0)) * work->plan->width * (int64_t)work->index.axis.size;
}

static void gather_block(const job *work, const block *here, char *to) {
  const tsv_gather_plan *plan = work->plan;
  /* An empty `x` may have no address to count from; nothing is read then. */
  const tsv_operand *table = work->index.axis.size ? &plan->x : &plan->out;
  const patch x = block_patch(here, &work->grid, X, table, plan->width);
  const int64_t first = work->index_is_last ? here->column : here->row;
  const int64_t count = work->index_is_last ? here->size.columns : here->size.rows;
  const int64_t known = min64(count + MOST_ROWS_AHEAD, work->index.count - first);
  int64_t buffer[INDEX_BATCH + MOST_ROWS_AHEAD];
  picks from = {.x = x.at,
                .step = stride(&plan->x, 0) * plan->width,
                .bytes = (work->index_is_last ? 1 : here->size.columns) * plan->width,
                .column_step = x.column_step,
                .raw = ISA(read_indices)(&work->index, first, known, buffer),
                .first = first,
                .count = count,
                .known = known,
                .axis = work->index.axis,
                .stream = work->stream && work->in_place};
  from.unmapped = tsv_cpu_exceeds_cache(table_bytes(work));
  from.far = table_bytes(work) > UNPREFETCHED_TABLE_BYTES;
  if (!work->index_is_last) {
    pick(work, to, &from);
    return;
  }
  for (int64_t row = 0; row < here->size.rows; row++) {
    from.x = x.at + row * x.row_step;
    if (from.step == plan->width && work->stream)
      prefetch_line_share(work, from.x, x.row_step, first, count);
    pick(work, to + row * count * plan->width, &from);
  }
}

static void gather_blocks(int64_t begin, int64_t end, void *arg) {
  const job *work = arg;
  const int width = work->plan->width;
  _Alignas(CACHE_LINE) char buffer[BLOCK_BYTES];
  block here;
  block_seek(&here, &work->grid, OPERANDS, begin, end);
  do {
    const patch out = block_patch(&here, &work->grid, OUT, &work->plan->out, width);
    char *to = work->in_place ? out.at : begin_write(&out, buffer, here.size, width, work->stream);
    gather_block(work, &here, to);
    end_write(&out, to, here.size, width, work->stream);
  } while (block_next(&here, &work->grid, OPERANDS));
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

static bool repays_streaming(const job *work) {
  const tsv_gather_plan *plan = work->plan;
  const int64_t elements = count_places(plan->shape, 0, plan->rank);
  /* Stores to the cache overlap with the picking, which a copy from the buffer cannot. */
  if (work->index_is_last) return !tsv_cpu_bypass_is_slow && should_stream(elements, plan->width);
  const int64_t row_bytes = work->shape[plan->rank - 1] * plan->width;
  const bool is_cached = !tsv_cpu_bypass_is_slow && !tsv_cpu_exceeds_cache(2 * table_bytes(work));
  const int64_t shortest = is_cached ? STREAMED_CACHED_ROW_BYTES : STREAMED_ROW_BYTES;
  /* The table needs the cache more than the output does. */
  return should_stream(elements, 2 * plan->width) &&
         (row_bytes >= shortest || row_bytes % (2 * CACHE_LINE) == 0);
}

/* A streamed run must be long, for its ends share lines with others, and is not read back. */
static bool writes_in_place(const job *work) {
  const int last = work->plan->rank - 1;
  if (work->strides[OUT][last] != 1 || work->strides[OUT][last - 1] != work->shape[last])
    return false;
  return !work->stream || (!work->index_is_last && !work->scaled && work->strides[X][last] == 1 &&
                           work->shape[last] * work->plan->width >= LONG_RUN_BYTES);
}

static tsv_status gather(const tsv_call *call, const tsv_gather_plan *plan, bool scaled) {
  job work;
  TSV_TRY(ISA(open_indices)(call, &plan->index, &work.index));
  TSV_TRY(ISA(check_indices)(call, &work.index));
  work.plan = plan;
  work.scaled = scaled;
  work.index_is_last = is_innermost(&plan->out, plan->rank, plan->shape, plan->shape[0]);
  arrange_axes(&work);

  const int last = plan->rank - 1;
  work.stream = repays_streaming(&work);
  work.in_place = writes_in_place(&work);
  const int64_t most = elements_in(work.in_place ? DIRECT_BLOCK_BYTES : BLOCK_BYTES, plan->width);
  const int64_t per_index = work.index_is_last ? 1 : min64(most, work.shape[last]);
  const int64_t limit = min64(most, INDEX_BATCH * per_index);
  const int64_t *const strides[] = {work.strides[X], work.strides[OUT]};
  cut_blocks(&work.grid, plan->rank, work.shape, OPERANDS, strides, limit, limit);
  const int64_t cost = 2 * plan->width + (int64_t)sizeof(int64_t) / per_index;
  tsv_cpu_parallel(call, work.grid.count, area(work.grid.most) * cost, gather_blocks, &work);
  return TSV_OK;
}

tsv_status ISA(gather)(const tsv_call *call, const void *plan) { return gather(call, plan, false); }

tsv_status ISA(scaled_gather)(const tsv_call *call, const void *plan) {
  return gather(call, plan, true);
}
