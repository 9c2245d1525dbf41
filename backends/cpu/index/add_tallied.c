/* A target's count of terms, written in base RUN, says how full each level of its tree is. So a
 * full run carries into the level above as a digit does, and those levels need no clearing. */
#include "index/add.h"

enum { RUN_BITS = 8, UPPER_LEVELS = 3 };
_Static_assert(RUN == 1 << RUN_BITS && RUN_BITS * (UPPER_LEVELS + 1) == 32, "counts are 32-bit");

/* One thread's state. A cell is the open run's sum and then the count, in two equal halves. */
typedef struct tally {
  char *cells;
  scalar *upper; /* UPPER_LEVELS a target */
} tally;

typedef struct tallies {
  const addition *job;
  walk lines;
  int64_t parts, part_bytes;
  char *scratch;
  bool skipped; /* for one line alone: whether an index named no target */
} tallies;

ALWAYS_INLINE int64_t cell_bytes(tsv_dtype kind) { return sum_width(kind) == 8 ? 16 : 8; }

ALWAYS_INLINE uint32_t *cell_count(char *cell, tsv_dtype kind) {
  return (uint32_t *)(cell + cell_bytes(kind) / 2);
}

static tally open_tally(const tallies *work, int64_t part) {
  char *cells = work->scratch + part * work->part_bytes;
  return (tally){cells,
                 (scalar *)(cells + work->job->plan->index.size * cell_bytes(work->job->kind))};
}

ALWAYS_INLINE scalar add_sums(scalar first, scalar second, tsv_dtype kind) {
  return add_product(first, scalar_of(1, kind), second, kind);
}

ALWAYS_INLINE void carry(scalar *upper, scalar sum, uint32_t runs, tsv_dtype kind) {
  for (; runs % RUN == 0; runs /= RUN, upper++)
    sum = add_sums(*upper, sum, kind);
  *upper = runs % RUN == 1 ? sum : add_sums(*upper, sum, kind);
}

ALWAYS_INLINE void start_line(const addition *job, tally state, const char *x, tsv_dtype kind) {
  const int64_t size = job->plan->index.size, step = job->step[X];
  for (int64_t target = 0; target < size; target++) {
    char *cell = state.cells + target * cell_bytes(kind);
    store_term(cell, load_term(x + target * step, kind), sum_kind(kind));
    *cell_count(cell, kind) = 0;
    keep_loop_as_written();
  }
}

/* Returns whether an index named no target. */
ALWAYS_INLINE bool add_batch(const addition *job, tally state, const char *source,
                             const int64_t *raw, int64_t count, tsv_dtype kind) {
  const int64_t step = job->step[SOURCE];
  const bounds axis = job->index.axis;
  const scalar alpha = job->alpha;
  bool skipped = false;
  for (int64_t i = 0; i < count; i++, source += step) {
    prefetch(raw + i, 2 * PREFETCH_BYTES);
    prefetch(source, PREFETCH_BYTES);
    uint64_t target;
    if (!find_target(raw + i, axis, &target)) {
      skipped = true;
      continue;
    }
    char *cell = state.cells + (int64_t)target * cell_bytes(kind);
    add_term(cell, alpha, source, kind);
    const uint32_t terms = ++*cell_count(cell, kind);
    if (__builtin_expect(terms % RUN != 0, 1)) continue;
    carry(state.upper + target * UPPER_LEVELS, load_term(cell, sum_kind(kind)), terms / RUN, kind);
    store_term(cell, empty_sum(kind), sum_kind(kind));
  }
  return skipped;
}

ALWAYS_INLINE bool tally_line(const addition *job, tally state, const cursor *place,
                              tsv_dtype kind) {
  start_line(job, state, slice_start(job, place, X), kind);
  int64_t buffer[INDEX_BATCH];
  bool skipped = false;
  for (int64_t first = 0; first < job->index.count; first += INDEX_BATCH) {
    const int64_t count = min64(INDEX_BATCH, job->index.count - first);
    const int64_t *raw = ISA(read_indices)(&job->index, first, count, buffer);
    const char *source = slice_start(job, place, SOURCE) + first * job->step[SOURCE];
    skipped |= add_batch(job, state, source, raw, count, kind);
  }
  return skipped;
}

ALWAYS_INLINE void finish_line(const addition *job, tally state, const cursor *place,
                               tsv_dtype kind) {
  const int64_t size = job->plan->index.size, x_step = job->step[X], out_step = job->step[OUT];
  const char *x = slice_start(job, place, X);
  char *out = slice_start(job, place, OUT);
  for (int64_t target = 0; target < size; target++) {
    char *cell = state.cells + target * cell_bytes(kind);
    const uint32_t terms = *cell_count(cell, kind);
    if (terms == 0) {
      if (x != out) memcpy(out + target * out_step, x + target * x_step, (size_t)term_width(kind));
      continue;
    }
    scalar sum = load_term(cell, sum_kind(kind));
    const scalar *upper = state.upper + target * UPPER_LEVELS;
    for (uint32_t sums = terms / RUN; sums; sums /= RUN, upper++)
      if (sums % RUN) sum = add_sums(*upper, sum, kind);
    store_term(out + target * out_step, sum, kind);
  }
}

static bool tally_any_line(const tallies *work, int64_t part, const cursor *place) {
  return WITH_KIND(work->job->kind, tally_line, work->job, open_tally(work, part), place);
}

static void finish_any_line(const tallies *work, int64_t part, const cursor *place) {
  WITH_KIND(work->job->kind, finish_line, work->job, open_tally(work, part), place);
}

static void add_parts(int64_t begin, int64_t end, void *arg) {
  const tallies *work = arg;
  const int64_t share = ceil_div(work->lines.count, work->parts);
  for (int64_t line = begin * share; line < min64(end * share, work->lines.count); line++) {
    cursor place;
    cursor_seek(&place, &work->lines, OPERANDS, line);
    tally_any_line(work, begin, &place);
    finish_any_line(work, begin, &place);
  }
}

static const cursor origin;

static void tally_only_line(int64_t begin, int64_t end, void *arg) {
  (void)end;
  tallies *work = arg;
  work->skipped = tally_any_line(work, begin, &origin);
}

static void finish_only_line(int64_t begin, int64_t end, void *arg) {
  (void)end;
  finish_any_line(arg, begin, &origin);
}

tsv_status ISA(add_tallied)(const tsv_call *call, const addition *job) {
  tallies work = {.job = job, .lines = walk_slice(job, job->plan->rank)};
  const int64_t line_cost = job->index.count * 16;
  const int64_t target_bytes = cell_bytes(job->kind) + UPPER_LEVELS * (int64_t)sizeof(scalar);
  work.parts = min64(work.lines.count, tsv_cpu_threads_for(call, work.lines.count * line_cost));
  work.part_bytes = round_up(job->plan->index.size * target_bytes, CACHE_LINE);
  void *scratch;
  TSV_TRY(call->scratch(call, (size_t)(work.parts * work.part_bytes), &scratch));
  work.scratch = scratch;

  if (work.lines.count > 1) {
    TSV_TRY(ISA(check_indices)(call, &job->index));
    tsv_cpu_parallel(call, work.parts, work.lines.count / work.parts * line_cost, add_parts, &work);
    return TSV_OK;
  }
  /* One line writes nothing until its end, so its pass doubles as the check. */
  tsv_cpu_parallel(call, 1, 0, tally_only_line, &work);
  if (work.skipped) TSV_TRY(ISA(check_indices)(call, &job->index));
  tsv_cpu_parallel(call, 1, 0, finish_only_line, &work);
  return TSV_OK;
}
