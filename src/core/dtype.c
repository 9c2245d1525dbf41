#include "core/dtype.h"

#include <stdio.h>

/* Codes that DLPack 0.6 has no name for. */
enum { CODE_BOOL = 6, CODE_FLOAT8_E4M3FN = 10, CODE_FLOAT8_E5M2 = 12 };

#define EACH_TYPE(X)                                                                               \
  X(TSV_BOOL, "bool", CODE_BOOL, 1)                                                                \
  X(TSV_INT8, "int8", kDLInt, 1)                                                                   \
  X(TSV_INT16, "int16", kDLInt, 2)                                                                 \
  X(TSV_INT32, "int32", kDLInt, 4)                                                                 \
  X(TSV_INT64, "int64", kDLInt, 8)                                                                 \
  X(TSV_UINT8, "uint8", kDLUInt, 1)                                                                \
  X(TSV_UINT16, "uint16", kDLUInt, 2)                                                              \
  X(TSV_UINT32, "uint32", kDLUInt, 4)                                                              \
  X(TSV_UINT64, "uint64", kDLUInt, 8)                                                              \
  X(TSV_FLOAT16, "float16", kDLFloat, 2)                                                           \
  X(TSV_BFLOAT16, "bfloat16", kDLBfloat, 2)                                                        \
  X(TSV_FLOAT32, "float32", kDLFloat, 4)                                                           \
  X(TSV_FLOAT64, "float64", kDLFloat, 8)                                                           \
  X(TSV_COMPLEX64, "complex64", kDLComplex, 8)                                                     \
  X(TSV_COMPLEX128, "complex128", kDLComplex, 16)                                                  \
  X(TSV_FLOAT8_E4M3FN, "float8_e4m3fn", CODE_FLOAT8_E4M3FN, 1)                                     \
  X(TSV_FLOAT8_E5M2, "float8_e5m2", CODE_FLOAT8_E5M2, 1)

#define FACTS(dtype, name, code, width) [dtype] = {name, code, width},
const dtype_facts tsv_dtypes[DTYPE_COUNT] = {EACH_TYPE(FACTS)};

#define BY_CODE(dtype, name, code, width) [code][width] = (dtype),
const uint8_t tsv_dtype_by_code[DLPACK_CODES][DLPACK_WIDTHS] = {EACH_TYPE(BY_CODE)};

static tsv_dtype known_or_none(tsv_dtype dtype) {
  return (unsigned)dtype < DTYPE_COUNT ? dtype : TSV_NO_DTYPE;
}

DLDataType tsv_dtype_to_dlpack(tsv_dtype dtype) {
  dtype = known_or_none(dtype);
  return (DLDataType){
      .code = tsv_dtypes[dtype].code, .bits = (uint8_t)(8 * width_of(dtype)), .lanes = 1};
}

tsv_dtype tsv_dtype_from_dlpack(DLDataType dtype) { return dtype_of(dtype); }

const char *tsv_dtype_name(tsv_dtype dtype) { return tsv_dtypes[known_or_none(dtype)].name; }

size_t tsv_dtype_size(tsv_dtype dtype) { return (size_t)width_of(known_or_none(dtype)); }

dtype_text tsv_dtype_text(dtype_set set) {
  dtype_text result = {""};
  size_t used = 0;
  for (; set; set &= set - 1) {
    const bool last = (set & (set - 1)) == 0;
    const char *separator = used == 0 ? "" : last ? " or " : ", ";
    used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%s", separator,
                             tsv_dtypes[__builtin_ctz(set)].name);
  }
  return result;
}
