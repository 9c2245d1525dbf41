/* The types that can be added. A "kind" is one that WITH_ADDED_TYPE takes. A "term" is a value of
 * the tensor's type, and a "sum" one of the type that it adds in. */
#ifndef TSV_CPU_KIND_H
#define TSV_CPU_KIND_H

#include "common/element.h"

/* Integers wrap, so signed ones add as unsigned ones do. */
static inline tsv_dtype kind_of(tsv_dtype dtype) {
  return dtype >= TSV_INT8 && dtype <= TSV_INT64 ? dtype - TSV_INT8 + TSV_UINT8 : dtype;
}

ALWAYS_INLINE bool is_half(tsv_dtype kind) { return kind == TSV_FLOAT16 || kind == TSV_BFLOAT16; }
ALWAYS_INLINE bool is_float(tsv_dtype kind) { return kind >= TSV_FLOAT16; }
ALWAYS_INLINE tsv_dtype sum_kind(tsv_dtype kind) { return is_half(kind) ? TSV_FLOAT32 : kind; }

ALWAYS_INLINE int term_width(tsv_dtype kind) {
  if (is_float(kind)) return (int)float_width(kind);
  return kind == TSV_UINT64 ? 8 : kind == TSV_UINT32 ? 4 : kind == TSV_UINT16 ? 2 : 1;
}

ALWAYS_INLINE int sum_width(tsv_dtype kind) { return term_width(sum_kind(kind)); }

#endif
