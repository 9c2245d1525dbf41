#include "index/rows.h"

#include "copy/patch.h"

enum { MOST_ROWS_AHEAD = 16 };

/* Meanwhile fetches the row that lies `ahead` bytes after `terms`. */
ALWAYS_INLINE void add_dense_row(char *sums, const char *terms, int64_t ahead, int64_t count,
                                 scalar alpha, tsv_dtype kind) {
  const int64_t lanes = sum_lanes(kind), width = term_width(kind), line = CACHE_LINE / width;
  int64_t i = 0;
  for (; i + line <= count; i += line) {
    prefetch(terms, ahead + i * width);
    for (int64_t j = 0; j < line; j += lanes)
      add_terms(sums + (i + j) * sum_width(kind), alpha, terms + (i + j) * width, kind);
  }
  prefetch(terms, ahead + count * width - 1);
  if (i == count) return;
  prefetch(terms, ahead + i * width);
  for (; i + lanes <= count; i += lanes)
    add_terms(sums + i * sum_width(kind), alpha, terms + i * width, kind);
  for (; i < count; i++) {
    add_term(sums + i * sum_width(kind), alpha, terms + i * width, kind);
    keep_loop_as_written();
  }
}

ALWAYS_INLINE void add_rows(char *sums, int64_t target_step, term_rows terms, const entry *entries,
                            int64_t count, int64_t known, tsv_dtype kind) {
  const int64_t bytes = terms.columns * term_width(kind);
  const int64_t distance = min64(MOST_ROWS_AHEAD, 1 + PREFETCH_BYTES / bytes);
  for (int64_t i = 0; i < count; i++) {
    const uint64_t position = read_once(&entries[i].position);
    if (position >= (uint64_t)terms.count) continue;
    const entry later = entries[min64(i + distance, known - 1)];
    const char *row = terms.at + (int64_t)position * terms.step;
    char *to = sums;
    if (target_step) {
      to += (int64_t)entries[i].target * target_step;
      prefetch_run(sums, (int64_t)later.target * target_step, bytes);
    }
    if (terms.column_step == term_width(kind)) {
      const int64_t ahead = (int64_t)((later.position - position) * (uint64_t)terms.step);
      add_dense_row(to, row, ahead, terms.columns, terms.alpha, kind);
      continue;
    }
    for (int64_t j = 0; j < terms.columns; j++) {
      add_term(to + j * sum_width(kind), terms.alpha, row + j * terms.column_step, kind);
      keep_loop_as_written();
    }
  }
}

void ISA(add_rows)(char *sums, int64_t target_step, const term_rows *terms, const entry *entries,
                   int64_t count, int64_t known) {
  WITH_KIND(terms->kind, add_rows, sums, target_step, *terms, entries, count, known);
}

ALWAYS_INLINE void widen_halves(char *sums, const char *terms, int64_t step, int64_t count,
                                tsv_dtype kind) {
  int64_t i = 0;
  for (; step == 2 && i + F32_LANES <= count; i += F32_LANES)
    store_terms(sums + 4 * i, load_terms(terms + 2 * i, kind), TSV_FLOAT32);
  for (; i < count; i++) {
    store_term(sums + 4 * i, load_term(terms + i * step, kind), TSV_FLOAT32);
    keep_loop_as_written();
  }
}

void ISA(widen_row)(char *sums, const char *terms, int64_t step, int64_t count, tsv_dtype kind) {
  if (!is_half(kind) && step == term_width(kind))
    copy_bytes(sums, terms, count * step);
  else if (!is_half(kind))
    copy_run(sums, term_width(kind), terms, step, count, term_width(kind), false);
  else if (kind == TSV_FLOAT16)
    widen_halves(sums, terms, step, count, TSV_FLOAT16);
  else
    widen_halves(sums, terms, step, count, TSV_BFLOAT16);
}

ALWAYS_INLINE void narrow_halves(char *sums, int64_t count, tsv_dtype kind) {
  int64_t i = 0;
  for (; i + 2 * F32_LANES <= count; i += 2 * F32_LANES)
    f32_store_pair(kind, sums + 2 * i, f32_load(TSV_FLOAT32, sums + 4 * i, F32_LANES),
                   f32_load(TSV_FLOAT32, sums + 4 * (i + F32_LANES), F32_LANES));
  for (; i < count; i += F32_LANES) {
    const int64_t lanes = min64(F32_LANES, count - i);
    f32_store(kind, sums + 2 * i, f32_load(TSV_FLOAT32, sums + 4 * i, lanes), lanes);
  }
}

void ISA(narrow_row)(char *sums, int64_t count, tsv_dtype kind) {
  if (kind == TSV_FLOAT16) narrow_halves(sums, count, TSV_FLOAT16);
  if (kind == TSV_BFLOAT16) narrow_halves(sums, count, TSV_BFLOAT16);
}

ALWAYS_INLINE void scale_row(char *terms, int64_t count, scalar alpha, tsv_dtype kind) {
  const int64_t lanes = sum_lanes(kind);
  const vu32 empty = kind == TSV_FLOAT64 ? (vu32)f64_splat(-0.0)
                     : is_float(kind)    ? (vu32)f32_splat(-0.0f)
                                         : (vu32){0};
  for (; count >= lanes; count -= lanes, terms += lanes * term_width(kind))
    store_terms(terms, add_products(empty, alpha, load_terms(terms, kind), kind), kind);
  for (; count > 0; count--, terms += term_width(kind)) {
    store_term(terms, add_product(empty_sum(kind), alpha, load_term(terms, kind), kind), kind);
    keep_loop_as_written();
  }
}

void ISA(scale_row)(char *terms, int64_t count, scalar alpha, tsv_dtype kind) {
  WITH_KIND(kind, scale_row, terms, count, alpha);
}
