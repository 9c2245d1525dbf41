/* Facts about the element types. */
#ifndef TSV_CORE_DTYPE_H
#define TSV_CORE_DTYPE_H

#include <tensieve/tensieve.h>

enum { DTYPE_COUNT = TSV_FLOAT8_E5M2 + 1, MAX_WIDTH = 16 };

typedef struct dtype_facts {
  const char *name;
  uint8_t code; /* DLPack's */
  uint8_t width;
} dtype_facts;
__attribute__((visibility("hidden"))) extern const dtype_facts tsv_dtypes[DTYPE_COUNT];

enum { DLPACK_CODES = 16, DLPACK_WIDTHS = (UINT8_MAX + 1) / 8 };
__attribute__((
    visibility("hidden"))) extern const uint8_t tsv_dtype_by_code[DLPACK_CODES][DLPACK_WIDTHS];

static inline int width_of(tsv_dtype dtype) { return tsv_dtypes[dtype].width; }

static inline tsv_dtype dtype_of(DLDataType type) {
  if (type.lanes != 1 || type.code >= DLPACK_CODES || type.bits % 8) return TSV_NO_DTYPE;
  return (tsv_dtype)tsv_dtype_by_code[type.code][type.bits / 8];
}

/* A set of types, one bit each. */
typedef uint32_t dtype_set;
#define ONLY(dtype) ((dtype_set)1 << (dtype))
#define MOVED_TYPES (ONLY(DTYPE_COUNT) - ONLY(TSV_BOOL))
#define ADDED_TYPES (MOVED_TYPES & ~(ONLY(TSV_FLOAT8_E4M3FN) | ONLY(TSV_FLOAT8_E5M2)))
#define HALF_TYPES (ONLY(TSV_FLOAT16) | ONLY(TSV_BFLOAT16))
#define SOFTMAX_TYPES (HALF_TYPES | ONLY(TSV_FLOAT32) | ONLY(TSV_FLOAT64))
#define COMPLEX_TYPES (ONLY(TSV_COMPLEX64) | ONLY(TSV_COMPLEX128))
#define FLOAT_TYPES (ONLY(DTYPE_COUNT) - ONLY(TSV_FLOAT16)) /* complex ones too */
#define SIGNED_TYPES (ONLY(TSV_INT8) | ONLY(TSV_INT16) | ONLY(TSV_INT32) | ONLY(TSV_INT64))
#define MASK_TYPES (ONLY(TSV_BOOL) | ONLY(TSV_INT8) | ONLY(TSV_UINT8))
#define INDEX_TYPES (ONLY(TSV_INT32) | ONLY(TSV_INT64))

static inline bool is_one_of(tsv_dtype dtype, dtype_set set) { return (ONLY(dtype) & set) != 0; }

/* The type of a complex number's parts; any other type itself. */
static inline tsv_dtype part_type(tsv_dtype dtype) {
  return dtype == TSV_COMPLEX64 ? TSV_FLOAT32 : dtype == TSV_COMPLEX128 ? TSV_FLOAT64 : dtype;
}

/* The type that sums, products and softmax are computed in. */
static inline tsv_dtype computing_type(tsv_dtype dtype) {
  return is_one_of(dtype, HALF_TYPES) ? TSV_FLOAT32 : part_type(dtype);
}

/* A set as "int32 or int64". */
typedef struct dtype_text {
  char text[DTYPE_COUNT * 16];
} dtype_text;
dtype_text tsv_dtype_text(dtype_set set);

#endif
