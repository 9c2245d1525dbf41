#include "index/tally.h"

enum { CELLS_AHEAD = 32 };

static void carry_to_upper(tally *state, int64_t target, const char *sum) {
  const tsv_dtype kind = sum_kind(state->job->kind);
  ISA(carry_run)
  (state->upper + target * UPPER_LEVELS * term_width(kind), sum,
   cell_count(state->cells, target, kind)->runs, 1, kind);
}

ALWAYS_INLINE void start_cells(char *cells, const char *x, int64_t step, int64_t size,
                               tsv_dtype kind) {
  for (int64_t target = 0; target < size; target++) {
    store_term(cell_sum(cells, target, kind), load_term(x + target * step, kind), sum_kind(kind));
    *cell_count(cells, target, kind) = (term_count){0};
    keep_loop_as_written();
  }
}

tally ISA(start_tally)(const addition *job, char *room, const char *x) {
  const int64_t size = job->plan->index.size;
  WITH_ADDED_TYPE(job->kind, start_cells, room, x, job->step[X], size);
  return (tally){room, room + size * cell_bytes(job->kind), carry_to_upper, job, false};
}

__attribute__((noinline)) void ISA(close_run)(tally *state, int64_t target) {
  const tsv_dtype kind = sum_kind(state->job->kind);
  char *sum = cell_sum(state->cells, target, kind);
  cell_count(state->cells, target, kind)->runs++;
  state->take_run(state, target, sum);
  store_term(sum, empty_sum(kind), kind);
}

ALWAYS_INLINE void tally_term(tally *state, char *cells, bounds axis, const char *term,
                              const int64_t *raw, tsv_dtype kind) {
  uint64_t target;
  if (!find_target(raw, axis, &target)) {
    state->skipped = true;
    return;
  }
  add_term(cell_sum(cells, (int64_t)target, kind), scalar_of(1, kind), term, kind);
  const uint32_t open = ++cell_count(cells, (int64_t)target, kind)->open;
  if (__builtin_expect(open == 0, 0)) ISA(close_run)(state, (int64_t)target);
}

ALWAYS_INLINE void prefetch_cells(const char *cells, const int64_t *raw, tsv_dtype kind) {
#pragma GCC unroll 8
  for (int i = 0; i < INDEX_LINE; i++)
    prefetch(cells, (int64_t)((uint64_t)raw[i] * (uint64_t)cell_bytes(kind)));
}

ALWAYS_INLINE void tally_batch(tally *state, const char *terms, const int64_t *raw, int64_t count,
                               tsv_dtype kind) {
  if (is_half(kind)) return; /* the terms come widened */
  char *cells = state->cells;
  const bounds axis = state->job->index.axis;
  const int64_t width = term_width(kind);
  const bool far = (int64_t)axis.size * cell_bytes(kind) > NEAR_BYTES;
  for (; count >= INDEX_LINE; count -= INDEX_LINE, raw += INDEX_LINE, terms += INDEX_LINE * width) {
    prefetch(raw, PREFETCH_BYTES);
    prefetch(terms, PREFETCH_BYTES);
    if (far && count >= CELLS_AHEAD + INDEX_LINE) prefetch_cells(cells, raw + CELLS_AHEAD, kind);
#pragma GCC unroll 8
    for (int i = 0; i < INDEX_LINE; i++)
      tally_term(state, cells, axis, terms + i * width, raw + i, kind);
  }
  for (; count > 0; count--, terms += width) {
    tally_term(state, cells, axis, terms, raw++, kind);
    keep_loop_as_written();
  }
}

void ISA(tally_terms)(tally *state, const char *source, int64_t begin, int64_t end) {
  const addition *job = state->job;
  int64_t index_buffer[INDEX_BATCH];
  scalar term_buffer[INDEX_BATCH];
  for (int64_t first = begin; first < end; first += INDEX_BATCH) {
    const int64_t count = min64(INDEX_BATCH, end - first);
    const int64_t *raw = ISA(read_indices)(&job->index, first, count, index_buffer);
    const char *terms = read_products(job, source, first, count, term_buffer);
    WITH_ADDED_TYPE(sum_kind(job->kind), tally_batch, state, terms, raw, count);
  }
}

ALWAYS_INLINE void finish_cells(tally state, const char *x, char *out, tsv_dtype kind) {
  const int64_t size = state.job->plan->index.size;
  const int64_t x_step = state.job->step[X], out_step = state.job->step[OUT];
  for (int64_t target = 0; target < size; target++) {
    char *sum = cell_sum(state.cells, target, kind);
    const term_count count = *cell_count(state.cells, target, kind);
    if (count.runs) ISA(fold_levels)
    (sum, state.upper + target * UPPER_LEVELS * sum_width(kind), count.runs, 1, sum_kind(kind));
    /* No branch, as named and other targets come in no order. */
    scalar unused;
    char *const places[] = {(char *)&unused, out + target * out_step};
    if (x != out) memcpy(places[1], x + target * x_step, (size_t)term_width(kind));
    store_term(places[(count.runs | count.open) != 0], load_term(sum, sum_kind(kind)), kind);
  }
}

void ISA(finish_tally)(const tally *state, const char *x, char *out) {
  WITH_ADDED_TYPE(state->job->kind, finish_cells, *state, x, out);
}
