#include "index/rows.h"

#include "copy/patch.h"

/* Wider rows are added one after the other, since a strip reads only a part of each. */
enum { STRIP_LINES = 4, MOST_STRIPS = 2 };
/* With AVX-512, one masked instruction moves any part of a cache line. That beats a loop over more
 * than FEW_ELEMENTS. */
enum { HAS_MASKED_LINES = MATH_BYTES == CACHE_LINE, FEW_ELEMENTS = 2 };

/* One row to add, and the later one to fetch meanwhile. */
typedef struct row_pair {
  char *sums;
  const char *terms;
  int64_t later_sums, later_terms; /* in bytes from those */
} row_pair;

/* Read as its own type. GCC would copy the union in two halves, and stall on joining them. */
ALWAYS_INLINE scalar alpha_of(const term_rows *terms, tsv_dtype kind) {
  return load_term(&terms->alpha, sum_kind(kind));
}

typedef enum row_method { SUM_DENSE, SCATTER_DENSE, SCATTER_SHORT, STRIDED } row_method;

ALWAYS_INLINE void add_dense_row(row_pair row, int64_t count, scalar alpha, row_method method,
                                 tsv_dtype kind) {
  const int64_t lanes = sum_lanes(kind), width = term_width(kind), line = CACHE_LINE / width;
  const bool scatters = method != SUM_DENSE;
  int64_t i = 0;
  for (; method != SCATTER_SHORT && i + line <= count; i += line) {
    prefetch_beyond(row.terms, row.later_terms, i * width);
    if (scatters) prefetch_beyond(row.sums, row.later_sums, i * width);
    for (int64_t j = 0; j < line; j += lanes)
      add_terms(row.sums + (i + j) * sum_width(kind), alpha, row.terms + (i + j) * width, kind);
  }
  if (method != SCATTER_SHORT) prefetch_beyond(row.terms, row.later_terms, count * width - 1);
  if (scatters) prefetch_beyond(row.sums, row.later_sums, count * width - 1);
  if (method != SCATTER_SHORT && i == count) return;
  prefetch_beyond(row.terms, row.later_terms, i * width);
  for (int v = 1; v < line / lanes; v++, i += lanes) {
    if (i + lanes > count) break;
    add_terms(row.sums + i * sum_width(kind), alpha, row.terms + i * width, kind);
  }
  if (HAS_MASKED_LINES && count - i > FEW_ELEMENTS) {
    char *sums = row.sums + i * sum_width(kind);
    const vu32 old = load_some_terms(sums, count - i, sum_kind(kind));
    const vu32 terms = load_some_terms(row.terms + i * width, count - i, kind);
    store_some_terms(sums, add_products(old, alpha, terms, kind), count - i, sum_kind(kind));
    return;
  }
  for (; i < count; i++) {
    add_term(row.sums + i * sum_width(kind), alpha, row.terms + i * width, kind);
    keep_loop_as_written();
  }
}

ALWAYS_INLINE void add_strided_row(row_pair row, const term_rows *terms, tsv_dtype kind) {
  for (int64_t i = 0; i < terms->columns; i++) {
    add_term(row.sums + i * sum_width(kind), alpha_of(terms, kind),
             row.terms + i * terms->column_step, kind);
    keep_loop_as_written();
  }
}

ALWAYS_INLINE void add_rows_by(char *sums, int64_t target_step, term_rows terms,
                               const entry *entries, int64_t count, int64_t known,
                               row_method method, tsv_dtype kind) {
  const entry *ahead = entries + min64(terms.ahead, known - 1), *last = entries + known - 1;
  for (const entry *next = entries; next < entries + count; next++, ahead += ahead < last) {
    const uint64_t position = read_once(&next->position);
    if (position >= (uint64_t)terms.count) continue;
    const row_pair row = {
        method == SUM_DENSE ? sums : sums + (int64_t)(next->target * (uint64_t)target_step),
        terms.at + (int64_t)position * terms.step,
        (int64_t)((ahead->target - next->target) * (uint64_t)target_step),
        (int64_t)((ahead->position - position) * (uint64_t)terms.step)};
    if (method == STRIDED)
      add_strided_row(row, &terms, kind);
    else
      add_dense_row(row, terms.columns, alpha_of(&terms, kind), method, kind);
  }
}

/* Adds the rows' first `lines` cache lines of sums, which stay in registers meanwhile. That leaves
 * few enough instructions a row for the misses of several to overlap. It prefetches `fetched` bytes
 * of each. */
ALWAYS_INLINE void sum_strip(char *sums, term_rows terms, const entry *entries, int64_t count,
                             int64_t known, int lines, int64_t fetched, tsv_dtype kind) {
  const int vectors = lines * CACHE_LINE / MATH_BYTES,
            step = (int)sum_lanes(kind) * term_width(kind);
  vu32 held[STRIP_LINES * CACHE_LINE / MATH_BYTES];
#pragma GCC unroll 16
  for (int v = 0; v < vectors; v++)
    held[v] = bits_load(sums + v * MATH_BYTES, MATH_BYTES);
  for (int64_t i = 0; i < count; i++) {
    const uint64_t position = read_once(&entries[i].position);
    if (position >= (uint64_t)terms.count) continue;
    const uint64_t later =
        entries[min64(i + terms.ahead, known - 1)].position * (uint64_t)terms.step;
    if (fetched) prefetch_run(terms.at, (int64_t)later, fetched);
    const char *row = terms.at + (int64_t)position * terms.step;
#pragma GCC unroll 16
    for (int v = 0; v < vectors; v++)
      held[v] =
          add_products(held[v], alpha_of(&terms, kind), load_terms(row + v * step, kind), kind);
  }
#pragma GCC unroll 16
  for (int v = 0; v < vectors; v++)
    bits_store(sums + v * MATH_BYTES, held[v], MATH_BYTES);
}

/* The same for rows that fill only a part of one vector. */
ALWAYS_INLINE void sum_short_rows(char *sums, term_rows terms, const entry *entries, int64_t count,
                                  int64_t known, tsv_dtype kind) {
  vu32 held = load_some_terms(sums, terms.columns, sum_kind(kind));
  for (int64_t i = 0; i < count; i++) {
    const uint64_t position = read_once(&entries[i].position);
    if (position >= (uint64_t)terms.count) continue;
    const uint64_t later =
        entries[min64(i + terms.ahead, known - 1)].position * (uint64_t)terms.step;
    prefetch(terms.at, (int64_t)later);
    prefetch(terms.at + terms.columns * term_width(kind) - 1, (int64_t)later);
    const char *row = terms.at + (int64_t)position * terms.step;
    held =
        add_products(held, alpha_of(&terms, kind), load_some_terms(row, terms.columns, kind), kind);
  }
  store_some_terms(sums, held, terms.columns, sum_kind(kind));
}

ALWAYS_INLINE void sum_rows(char *sums, term_rows terms, const entry *entries, int64_t count,
                            int64_t known, tsv_dtype kind) {
  const int64_t line = CACHE_LINE / sum_width(kind);
  const bool in_strips =
      sum_kind(kind) == TSV_FLOAT32 && terms.columns <= MOST_STRIPS * STRIP_LINES * line;
  /* The first strip prefetches whole rows, so that the others find them in the cache. */
  int64_t fetched = terms.columns * term_width(kind);
  while (in_strips && terms.columns >= line) {
    const int lines = terms.columns >= STRIP_LINES * line ? STRIP_LINES : 1;
    if (lines == STRIP_LINES)
      sum_strip(sums, terms, entries, count, known, STRIP_LINES, fetched, kind);
    else
      sum_strip(sums, terms, entries, count, known, 1, fetched, kind);
    fetched = 0;
    sums += lines * CACHE_LINE;
    terms.at += lines * line * term_width(kind);
    terms.columns -= lines * line;
  }
  if (HAS_MASKED_LINES && terms.columns > 0 && terms.columns < line)
    sum_short_rows(sums, terms, entries, count, known, kind);
  else if (terms.columns)
    add_rows_by(sums, 0, terms, entries, count, known, SUM_DENSE, kind);
}

ALWAYS_INLINE void add_rows(char *sums, int64_t target_step, const term_rows *terms,
                            const entry *entries, int64_t count, int64_t known, tsv_dtype kind) {
  if (terms->column_step != term_width(kind))
    add_rows_by(sums, target_step, *terms, entries, count, known, STRIDED, kind);
  else if (target_step && kind == TSV_FLOAT32 && terms->columns < CACHE_LINE / term_width(kind))
    add_rows_by(sums, target_step, *terms, entries, count, known, SCATTER_SHORT, kind);
  else if (target_step && !is_half(kind))
    add_rows_by(sums, target_step, *terms, entries, count, known, SCATTER_DENSE, kind);
  else
    sum_rows(sums, *terms, entries, count, known, kind);
}

void ISA(add_rows)(char *sums, int64_t target_step, const term_rows *terms, const entry *entries,
                   int64_t count, int64_t known) {
  WITH_ADDED_TYPE(terms->kind, add_rows, sums, target_step, terms, entries, count, known);
}

ALWAYS_INLINE void add_one_sum(char *to, const char *from, tsv_dtype kind) {
  add_term(to, scalar_of(1, kind), from, sum_kind(kind));
}

void ISA(add_sums)(char *to, const char *from, int64_t count, tsv_dtype kind) {
  if (count == 1) {
    WITH_ADDED_TYPE(kind, add_one_sum, to, from);
    return;
  }
  const term_rows row = {.at = from,
                         .count = 1,
                         .columns = count,
                         .column_step = term_width(kind),
                         .alpha = scalar_of(1, kind),
                         .kind = kind};
  ISA(add_rows)(to, 0, &row, &(entry){0, 0}, 1, 1);
}

void ISA(carry_run)(char *levels, const char *sums, uint32_t runs, int64_t count, tsv_dtype kind) {
  const int64_t bytes = count * term_width(kind);
  for (; runs % RUN != 1; runs /= RUN, sums = levels, levels += bytes) {
    ISA(add_sums)(levels, sums, count, kind);
    if (runs % RUN) return;
  }
  copy_bytes(levels, sums, bytes);
}

void ISA(fold_levels)(char *sums, const char *levels, uint32_t runs, int64_t count,
                      tsv_dtype kind) {
  for (; runs; runs /= RUN, levels += count * term_width(kind))
    if (runs % RUN) ISA(add_sums)(sums, levels, count, kind);
}

void ISA(empty_sums)(char *sums, int64_t count, tsv_dtype kind) {
  const scalar empty = empty_sum(kind);
  copy_run(sums, term_width(kind), (const char *)&empty, 0, count, term_width(kind), false);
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
  const vu32 empty = empty_vector(kind);
  for (; count >= lanes; count -= lanes, terms += lanes * term_width(kind))
    store_terms(terms, add_products(empty, alpha, load_terms(terms, kind), kind), kind);
  for (; count > 0; count--, terms += term_width(kind)) {
    store_term(terms, add_product(empty_sum(kind), alpha, load_term(terms, kind), kind), kind);
    keep_loop_as_written();
  }
}

void ISA(scale_row)(char *terms, int64_t count, scalar alpha, tsv_dtype kind) {
  WITH_ADDED_TYPE(kind, scale_row, terms, count, alpha);
}
