#include "mask/sum_tally.h"

#include "copy/patch.h"

/* A term is rounded at most this often in `recent`, and as often again within a folded line. */
enum { RECENT_LINES = 64, CHAINS = 4 };

typedef uint8_t lanes_of_1 __attribute__((vector_size(MATH_BYTES)));
typedef uint16_t lanes_of_2 __attribute__((vector_size(MATH_BYTES)));

ALWAYS_INLINE vu32 add(tsv_dtype dtype, vu32 a, vu32 b) {
  switch (adding_type(dtype)) {
  case TSV_BOOL: return a | b;
  case TSV_UINT8: return (vu32)((lanes_of_1)a + (lanes_of_1)b);
  case TSV_UINT16: return (vu32)((lanes_of_2)a + (lanes_of_2)b);
  case TSV_UINT32: return a + b;
  case TSV_UINT64: return (vu32)((vu64)a + (vu64)b);
  case TSV_FLOAT32: return (vu32)((vf32)a + (vf32)b);
  default: return (vu32)((vf64)a + (vf64)b);
  }
}

ALWAYS_INLINE int lanes_of(tsv_dtype dtype) { return MATH_BYTES / term_width(adding_type(dtype)); }

/* `count` terms from place `i` in the adding type, with zeros for those that do not count. */
ALWAYS_INLINE vu32 load_terms(tsv_dtype dtype, bool masked, const line *from, int64_t i,
                              int64_t count) {
  const char *at = from->terms + i * term_width(dtype);
  const vu32 terms = adding_type(dtype) == TSV_FLOAT32 ? (vu32)f32_load(dtype, at, count)
                                                       : bits_load(at, count * term_width(dtype));
  if (!masked) return terms;
  const char *mask = from->mask + i;
  vu32 padded;
  if (count < lanes_of(dtype)) {
    padded = bits_load(mask, count);
    mask = (const char *)&padded;
  }
  return keep_wanted(terms, mask, from->wanted, term_width(adding_type(dtype)));
}

ALWAYS_INLINE void add_line(tsv_dtype dtype, bool masked, bool folded, line from, vu32 *sums) {
  const int64_t lanes = lanes_of(dtype);
  vu32 chains[CHAINS] = {{0}};
  int64_t i = 0;
  for (; i + CHAINS * lanes <= from.length; i += CHAINS * lanes) {
    prefetch_next(&from, i, CHAINS * lanes, term_width(dtype));
    if (masked) prefetch(from.mask + i, from.mask_ahead);
#pragma GCC unroll 4
    for (int k = 0; k < CHAINS; k++) {
      vu32 *into = folded ? &chains[k] : sums++;
      *into = add(dtype, *into, load_terms(dtype, masked, &from, i + k * lanes, lanes));
    }
  }
  for (; i + lanes <= from.length; i += lanes) {
    vu32 *into = folded ? &chains[0] : sums++;
    *into = add(dtype, *into, load_terms(dtype, masked, &from, i, lanes));
  }
  if (i < from.length) {
    vu32 *into = folded ? &chains[1] : sums;
    *into = add(dtype, *into, load_terms(dtype, masked, &from, i, from.length & (lanes - 1)));
  }
  if (!folded) return;
  const vu32 all = add(dtype, add(dtype, chains[0], chains[1]), add(dtype, chains[2], chains[3]));
  *sums = add(dtype, *sums, all);
}

ALWAYS_INLINE vu32 subtract(tsv_dtype dtype, vu32 a, vu32 b) {
  return dtype == TSV_FLOAT32 ? (vu32)((vf32)a - (vf32)b) : (vu32)((vf64)a - (vf64)b);
}

/* Zero in the lanes that are infinite or NaN. */
ALWAYS_INLINE vu32 keep_finite(tsv_dtype dtype, vu32 a) {
  return a & (dtype == TSV_FLOAT32 ? (vu32)((vf32)a * 0 == 0) : (vu32)((vf64)a * 0 == 0));
}

/* Kahan's summation. An infinite total has no excess, or the next sum would be NaN. */
ALWAYS_INLINE void carry_as(tsv_dtype dtype, tally *sums) {
  const vu32 zero = {0};
  for (int64_t v = 0; v < sums->vectors; v++) {
    const vu32 before = sums->carried ? sums->total[v] : zero;
    const vu32 term = subtract(dtype, sums->recent[v], sums->carried ? sums->excess[v] : zero);
    sums->total[v] = add(dtype, before, term);
    sums->excess[v] =
        keep_finite(dtype, subtract(dtype, subtract(dtype, sums->total[v], before), term));
    sums->recent[v] = zero;
  }
  sums->carried = true;
  sums->recent_lines = 0;
}

static void carry(tally *sums) {
  if (sums->dtype == TSV_FLOAT32) carry_as(TSV_FLOAT32, sums);
  if (sums->dtype == TSV_FLOAT64) carry_as(TSV_FLOAT64, sums);
}

void ISA(tally_start)(tally *sums, tsv_dtype dtype, bool folded, int64_t length) {
  sums->dtype = adding_type(dtype);
  sums->folded = folded;
  sums->carried = false;
  sums->recent_lines = 0;
  sums->vectors = folded ? 1 : ceil_div(length * term_width(sums->dtype), MATH_BYTES);
  sums->recent[0] = (vu32){0};
  for (int64_t v = 1; v < sums->vectors; v++)
    sums->recent[v] = (vu32){0};
}

/* The sum of the lanes, in each of them. */
ALWAYS_INLINE vu32 add_lanes(tsv_dtype dtype, vu32 lanes) {
  const int width = term_width(dtype);
#pragma GCC unroll 6
  for (int bytes = MATH_BYTES / 2; bytes >= 1; bytes /= 2)
    if (bytes >= width) lanes = add(dtype, lanes, bits_swap(lanes, bytes));
  return lanes;
}

ALWAYS_INLINE void add_lines(tally *sums, line from, int64_t count, tsv_dtype dtype) {
  for (int64_t i = 0; i < count; i++) {
    if (sums->recent_lines == RECENT_LINES) carry(sums);
    sums->recent_lines++;
    if (i) from.terms += from.terms_ahead;
    if (from.mask && sums->folded)
      add_line(dtype, true, true, from, sums->recent);
    else if (from.mask)
      add_line(dtype, true, false, from, sums->recent);
    else if (sums->folded)
      add_line(dtype, false, true, from, sums->recent);
    else
      add_line(dtype, false, false, from, sums->recent);
  }
}

void ISA(tally_add)(tally *sums, tsv_dtype dtype, const line *terms, int64_t count) {
  WITH_ADDED_TYPE(dtype, add_lines, sums, *terms, count);
}

ALWAYS_INLINE void sum_each_line(line from, int64_t count, char *sums, tsv_dtype dtype) {
  const int width = term_width(adding_type(dtype));
  for (int64_t i = 0; i < count; i++) {
    if (i) from.terms += from.terms_ahead;
    vu32 sum = {0};
    add_line(dtype, false, true, from, &sum);
    sum = add_lanes(adding_type(dtype), sum);
    memcpy(sums + i * width, &sum, (size_t)width);
  }
}

void ISA(sum_each_line)(tsv_dtype dtype, const line *terms, int64_t count, char *sums) {
  WITH_ADDED_TYPE(dtype, sum_each_line, *terms, count, sums);
}

void ISA(tally_finish)(tally *sums, tsv_dtype dtype, int64_t length, char *out, int64_t step) {
  if (sums->carried) carry(sums);
  vu32 *result = sums->carried ? sums->total : sums->recent;
  if (sums->folded) *result = add_lanes(sums->dtype, *result);
  if (dtype == TSV_BOOL)
    for (int64_t v = 0; v < sums->vectors; v++)
      result[v] = (vu32)((lanes_of_1)result[v] != 0) & 0x01010101;
  if (dtype != sums->dtype)
    for (int64_t v = 0; v < sums->vectors; v += 2)
      result[v / 2] =
          f32_narrow(dtype, (vf32)result[v], (vf32)result[min64(v + 1, sums->vectors - 1)]);
  const int width = term_width(dtype);
  if (sums->folded || step == width)
    copy_bytes(out, (const char *)result, sums->folded ? width : length * width);
  else
    copy_run(out, step, (const char *)result, width, length, width, false);
}
