/* index_add of short rows in no order, through a table with a row of sums for each target.
 *
 * The rows of sums are padded to a power of two. A term then costs a few whole loads and stores,
 * and each load of sums matches an earlier store, as store-to-load forwarding needs. Loads of the
 * source are as wide, so they run into the next term; those lanes land in the padding, unused.
 *
 * A thread owns a range of targets, and picks their terms out of the index, checking each index as
 * it goes. The output is written only afterwards, so a bad index leaves it untouched. */
#include <stdatomic.h>

#include "index/add.h"

enum { LEAST_PITCH = 16, MOST_PITCH = 4 * CACHE_LINE, TARGETS_AHEAD = 32 };

/* A carry holds the sums of one target's full runs. */
typedef struct table {
  const addition *job;
  int64_t columns, pitch; /* `pitch` is the bytes of a padded row */
  int64_t range;          /* the targets of one thread */
  char *sums;             /* of each target's open run */
  uint8_t *open;          /* terms in that run, which wraps as it fills */
  uint32_t *slots;        /* one more than the number of its carry, once a run has filled */
  uint32_t *runs;         /* full ones, for each carry */
  char *levels;           /* UPPER_LEVELS rows for each carry, with no padding */
  _Atomic uint32_t carries;
  atomic_bool skipped; /* whether an index named no target */
} table;
_Static_assert(RUN == UINT8_MAX + 1, "`open` wraps as a run fills");

/* The most targets that can fill a run. That is count / RUN, but it is allowed for each range: if
 * the index changes during the call, every thread may find all the terms in its own range. */
static int64_t most_carries(const table *work) {
  return min64(work->job->plan->index.size,
               work->job->index.count / RUN * ceil_div(work->job->plan->index.size, work->range));
}

static char *levels_of(const table *work, uint32_t carry) {
  return work->levels + (int64_t)carry * UPPER_LEVELS * work->columns * sum_width(work->job->kind);
}

OUT_OF_LINE void close_run(table *work, uint32_t target) {
  const tsv_dtype kind = sum_kind(work->job->kind);
  if (!work->slots[target]) {
    work->slots[target] = ++work->carries;
    work->runs[work->slots[target] - 1] = 0;
  }
  const uint32_t carry = work->slots[target] - 1;
  char *sums = work->sums + target * work->pitch;
  ISA(carry_run)(levels_of(work, carry), sums, ++work->runs[carry], work->columns, kind);
  ISA(empty_sums)(sums, work->pitch / term_width(kind), kind);
}

/* A term of a batch, and its target. */
typedef struct picked {
  uint32_t target, term;
} picked;

typedef struct batch {
  const char *terms;
  picked own[INDEX_BATCH + TARGETS_AHEAD];
  int64_t count;
} batch;

/* The axis's size stands for no target. */
ALWAYS_INLINE uint64_t marked_target(table *work, const int64_t *raw, bounds axis) {
  uint64_t target;
  if (find_target(raw, axis, &target)) return target;
  atomic_store_explicit(&work->skipped, true, memory_order_relaxed);
  return axis.size;
}

static void pick_terms(table *work, batch *part, int64_t first, int64_t count, uint64_t lowest,
                       uint64_t length) {
  int64_t buffer[INDEX_BATCH];
  const int64_t *raw = ISA(read_indices)(&work->job->index, first, count, buffer);
  const bounds axis = work->job->index.axis;
  picked *next = part->own;
  int64_t i = 0;
  /* A cache line of indices is loaded before any is stored, so that no load waits for a store. */
  for (; i + INDEX_LINE <= count; i += INDEX_LINE) {
    prefetch(raw + i, sizeof buffer);
    uint64_t targets[INDEX_LINE];
    for (int k = 0; k < INDEX_LINE; k++)
      targets[k] = marked_target(work, raw + i + k, axis);
    for (int k = 0; k < INDEX_LINE; k++) {
      *next = (picked){(uint32_t)targets[k], (uint32_t)(i + k)};
      next += targets[k] - lowest < length;
    }
  }
  for (; i < count; i++) {
    const uint64_t target = marked_target(work, raw + i, axis);
    *next = (picked){(uint32_t)target, (uint32_t)i};
    next += target - lowest < length;
  }
  part->count = next - part->own;
  memset(next, 0, TARGETS_AHEAD * sizeof *next);
}

/* With `padded`, it reads past the end of each term. */
ALWAYS_INLINE void add_batch(table *work, const batch *part, bool padded, int pitch,
                             tsv_dtype kind) {
  const int step = pitch < MATH_BYTES ? pitch : MATH_BYTES, lanes = step / sum_width(kind);
  const int64_t columns = work->columns, row_bytes = columns * term_width(kind);
  const scalar alpha = load_term(&work->job->alpha, sum_kind(kind));
  const char *const terms = part->terms;
  char *const all_sums = work->sums;
  uint8_t *const open = work->open;
  for (const picked *own = part->own, *end = own + part->count; own < end; own++) {
    const uint32_t target = own->target;
    const char *term = terms + own->term * row_bytes;
    char *sums = all_sums + (int64_t)target * pitch;
    /* Later terms: one cache line for the shortest rows, and up to three for longer ones. */
    for (int line = 0; line <= (pitch >= CACHE_LINE) + (pitch == MOST_PITCH); line++)
      prefetch(term, 2 * PREFETCH_BYTES + line * CACHE_LINE);
    prefetch(open, own[TARGETS_AHEAD].target);
    for (int byte = 0; byte < pitch; byte += CACHE_LINE)
      prefetch(all_sums + byte, (int64_t)own[TARGETS_AHEAD].target * pitch);
    for (int k = 0; k < pitch / step && (padded || k * lanes < columns); k++) {
      const vu32 old = bits_load_row(sums + k * step, step);
      const vu32 more = load_some_terms(term + k * lanes * term_width(kind),
                                        padded ? lanes : min64(lanes, columns - k * lanes), kind);
      bits_store_row(sums + k * step, add_products(old, alpha, more, kind), step);
    }
    if (__builtin_expect(++open[target] == 0, 0)) close_run(work, target);
  }
}

ALWAYS_INLINE void add_any_batch(table *work, const batch *part, bool padded, tsv_dtype kind) {
  if (!is_float(kind)) return;
  if (!padded)
    add_batch(work, part, false, (int)work->pitch, kind);
  else if (work->pitch == LEAST_PITCH)
    add_batch(work, part, true, LEAST_PITCH, kind);
  else if (work->pitch == 2 * LEAST_PITCH)
    add_batch(work, part, true, 2 * LEAST_PITCH, kind);
  else if (work->pitch == 4 * LEAST_PITCH || !is_half(kind))
    add_batch(work, part, true, 4 * LEAST_PITCH, kind);
  else if (work->pitch == 8 * LEAST_PITCH)
    add_batch(work, part, true, 8 * LEAST_PITCH, kind);
  else
    add_batch(work, part, true, MOST_PITCH, kind);
}

ALWAYS_INLINE void start_sums(const table *work, int64_t begin, int64_t end, tsv_dtype kind) {
  if (!is_float(kind)) return;
  const addition *job = work->job;
  const int64_t step = stride(&job->plan->x, 1) * job->width, columns = work->columns;
  const int64_t lanes = min64(work->pitch, MATH_BYTES) / sum_width(kind);
  memset(work->sums + begin * work->pitch, 0, (size_t)((end - begin) * work->pitch));
  for (int64_t target = begin; target < end; target++) {
    const char *old = job->base[X] + target * job->step[X];
    char *sums = work->sums + target * work->pitch;
    if (step != term_width(kind)) ISA(widen_row)(sums, old, step, columns, kind);
    for (int64_t i = 0; step == term_width(kind) && i < columns; i += lanes)
      store_some_terms(sums + i * sum_width(kind),
                       load_some_terms(old + i * step, min64(lanes, columns - i), kind), lanes,
                       sum_kind(kind));
  }
  memset(work->open + begin, 0, (size_t)(end - begin));
  memset(work->slots + begin, 0, (size_t)(end - begin) * sizeof *work->slots);
}

static void add_ranges(int64_t begin, int64_t end, void *arg) {
  table *work = arg;
  const addition *job = work->job;
  const int64_t lowest = begin * work->range,
                stop = min64(end * work->range, job->plan->index.size);
  WITH_ADDED_TYPE(job->kind, start_sums, work, lowest, stop);
  batch part;
  /* The padding is no longer than a term, so only the last one has nothing after it. */
  for (int64_t first = 0, count; first < job->index.count; first += count) {
    const int64_t before_last = job->index.count - 1 - first;
    count = before_last ? min64(INDEX_BATCH, before_last) : 1;
    pick_terms(work, &part, first, count, (uint64_t)lowest, (uint64_t)(stop - lowest));
    part.terms = job->base[SOURCE] + first * job->step[SOURCE];
    WITH_ADDED_TYPE(job->kind, add_any_batch, work, &part, before_last > 0);
  }
}

ALWAYS_INLINE void write_sums(const table *work, int64_t begin, int64_t end, tsv_dtype kind) {
  if (!is_float(kind)) return;
  const int64_t columns = work->columns, lanes = sum_lanes(kind);
  for (int64_t target = begin; target < end; target++) {
    const uint32_t slot = work->slots[target];
    if (!slot && !work->open[target]) continue;
    char *sums = work->sums + target * work->pitch;
    if (slot) {
      const uint32_t carry = slot - 1;
      ISA(fold_levels)(sums, levels_of(work, carry), work->runs[carry], columns, sum_kind(kind));
    }
    char *out = work->job->base[OUT] + target * work->job->step[OUT];
    for (int64_t i = 0; i < columns; i += lanes) {
      const int64_t count = min64(lanes, columns - i);
      store_some_terms(out + i * term_width(kind),
                       load_some_terms(sums + i * sum_width(kind), count, sum_kind(kind)), count,
                       kind);
    }
  }
}

static void write_targets(int64_t begin, int64_t end, void *arg) {
  const table *work = arg;
  WITH_ADDED_TYPE(work->job->kind, write_sums, work, begin, end);
}

tsv_status ISA(add_padded_rows)(const tsv_call *call, const addition *job) {
  const int64_t size = job->plan->index.size, columns = job->plan->shape[1];
  const int64_t sum_bytes = columns * sum_width(job->kind);
  table work = {.job = job, .columns = columns};
  work.pitch = max64(LEAST_PITCH, (int64_t)1 << bit_length((uint64_t)sum_bytes - 1));
  const int64_t cost = job->index.count * max64(INDEX_COST, work.pitch);
  /* Whole cache lines of counts, so that no two threads write to one. */
  work.range = round_up(ceil_div(size, tsv_cpu_threads_for(call, cost)), CACHE_LINE);
  const int64_t ranges = ceil_div(size, work.range), rows = round_up(size, CACHE_LINE);
  const int64_t carries = most_carries(&work);

  const int64_t counts_bytes = rows + (rows + carries) * (int64_t)sizeof(uint32_t);
  const int64_t levels_bytes = round_up(carries * UPPER_LEVELS * sum_bytes, CACHE_LINE);
  void *scratch;
  TSV_TRY(call->scratch(call, (size_t)(rows * work.pitch + levels_bytes + counts_bytes), &scratch));
  work.sums = scratch;
  work.levels = work.sums + rows * work.pitch;
  work.open = (uint8_t *)work.levels + levels_bytes;
  work.slots = (uint32_t *)(work.open + rows);
  work.runs = work.slots + rows;

  tsv_cpu_parallel(call, ranges, cost / ranges, add_ranges, &work);
  if (work.skipped) TSV_TRY(ISA(check_indices)(call, &job->index));
  ISA(copy_base)(call, job);
  tsv_cpu_parallel(call, size, 2 * work.pitch, write_targets, &work);
  return TSV_OK;
}
