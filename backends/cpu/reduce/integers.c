/* The terms of bool and every integer type, one element at a time and in 64 bits. Their only
 * formula is the product. */
#include "reduce/job.h"

/* The value that the type has for these low bits. */
ALWAYS_INLINE uint64_t wrap(uint64_t bits, tsv_dtype dtype) {
  switch (dtype) {
  case TSV_BOOL: return bits != 0;
  case TSV_INT8: return (uint64_t)(int8_t)bits;
  case TSV_UINT8: return (uint8_t)bits;
  case TSV_INT16: return (uint64_t)(int16_t)bits;
  case TSV_UINT16: return (uint16_t)bits;
  case TSV_INT32: return (uint64_t)(int32_t)bits;
  case TSV_UINT32: return (uint32_t)bits;
  default: return bits;
  }
}

ALWAYS_INLINE uint64_t load_integer(const strip *operand, int64_t row, int64_t column) {
  const char *at = element_at(operand, row, column);
  switch (term_width(kind_of(operand->dtype))) {
  case 1: return wrap(*(const uint8_t *)at, operand->dtype);
  case 2: return *(const uint16_t *)at;
  case 4: return *(const uint32_t *)at;
  default: return *(const uint64_t *)at;
  }
}

ALWAYS_INLINE void store_integer(const strip *out, int64_t row, int64_t column, uint64_t value) {
  char *at = element_at(out, row, column);
  switch (term_width(kind_of(out->dtype))) {
  case 1: *(uint8_t *)at = (uint8_t)wrap(value, out->dtype); break;
  case 2: *(uint16_t *)at = (uint16_t)value; break;
  case 4: *(uint32_t *)at = (uint32_t)value; break;
  default: *(uint64_t *)at = value;
  }
}

ALWAYS_INLINE uint64_t product(const tile *part, term rows, int64_t column) {
  if (rows.a == PADDING) return 0;
  const uint64_t a = load_integer(&part->of[A], rows.a, column);
  return wrap(a * load_integer(&part->of[B], rows.b, column), part->plan->dtype);
}

static void map_tile(const tile *part, term_list list, int64_t first) {
  for (int64_t k = 0; k < list.count; k++)
    for (int64_t column = 0; column < part->columns; column++)
      store_integer(&part->of[OUT], first + k, column, product(part, list.terms[k], column));
}

static void dot_tiles(const term_job *job, int64_t result, term_list list, int64_t first) {
  uint64_t sums[BATCH_TERMS] = {0};
  for (int64_t number = 0; number < job->result_tiles; number++) {
    tile part;
    ISA(find_tile)(job, result * job->result_tiles + number, &part);
    for (int64_t k = 0; k < list.count; k++) {
      for (int64_t column = 0; column < part.columns; column++)
        sums[k] += product(&part, list.terms[k], column);
      if (number + 1 == job->result_tiles) store_integer(&part.of[OUT], first + k, 0, sums[k]);
    }
  }
}

/* Takes a later term, or the state of later terms, into one column of a state. */
ALWAYS_INLINE void take(const tsv_terms_plan *plan, state into, int64_t column, uint64_t later,
                        int64_t position) {
  uint64_t *value = (uint64_t *)into.values + column;
  if (is_sum(plan)) {
    *value += later;
    return;
  }
  const bool below = plan->dtype == TSV_UINT64 ? later < *value : (int64_t)later < (int64_t)*value;
  if (*into.count > 0 && (later == *value || below != (plan->reduce == TSV_REDUCE_MIN))) return;
  *value = later;
  ((int64_t *)into.extras)[column] = position;
}

static void reduce_run(const tile *part, term_list run, int64_t group, state into) {
  (void)group;
  memset(into.values, 0, (size_t)part->columns * sizeof(uint64_t));
  for (*into.count = 0; *into.count < run.count; ++*into.count) {
    const term rows = run.terms[*into.count];
    prefetch_slice(&part->of[A], term_ahead(part, run, *into.count).a);
    for (int64_t column = 0; column < part->columns; column++)
      take(part->plan, into, column, product(part, rows, column), rows.b);
  }
}

static void merge_states(const tile *part, state into, state more) {
  for (int64_t column = 0; *more.count > 0 && column < part->columns; column++)
    take(part->plan, into, column, ((const uint64_t *)more.values)[column],
         is_sum(part->plan) ? 0 : ((const int64_t *)more.extras)[column]);
  merge_counts(into, more);
}

static void finish_state(const tile *part, state total, int64_t group) {
  for (int64_t column = 0; column < part->columns; column++)
    store_integer(&part->of[OUT], group, column, ((const uint64_t *)total.values)[column]);
}

const term_arithmetic ISA(integer_terms) = {map_tile, dot_tiles, reduce_run, merge_states,
                                            finish_state};
