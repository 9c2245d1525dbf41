#include "core/dtype.h"

#include <stdio.h>

/* Codes that DLPack 0.6 has no name for. */
enum { CODE_BOOL = 6, CODE_FLOAT8_E4M3FN = 10, CODE_FLOAT8_E5M2 = 12 };

static const struct {
  const char *name;
  uint8_t code;
  uint8_t bits;
} types[DTYPE_COUNT] = {
    [TSV_BOOL] = {"bool", CODE_BOOL, 8},
    [TSV_INT8] = {"int8", kDLInt, 8},
    [TSV_INT16] = {"int16", kDLInt, 16},
    [TSV_INT32] = {"int32", kDLInt, 32},
    [TSV_INT64] = {"int64", kDLInt, 64},
    [TSV_UINT8] = {"uint8", kDLUInt, 8},
    [TSV_UINT16] = {"uint16", kDLUInt, 16},
    [TSV_UINT32] = {"uint32", kDLUInt, 32},
    [TSV_UINT64] = {"uint64", kDLUInt, 64},
    [TSV_FLOAT16] = {"float16", kDLFloat, 16},
    [TSV_BFLOAT16] = {"bfloat16", kDLBfloat, 16},
    [TSV_FLOAT32] = {"float32", kDLFloat, 32},
    [TSV_FLOAT64] = {"float64", kDLFloat, 64},
    [TSV_COMPLEX64] = {"complex64", kDLComplex, 64},
    [TSV_COMPLEX128] = {"complex128", kDLComplex, 128},
    [TSV_FLOAT8_E4M3FN] = {"float8_e4m3fn", CODE_FLOAT8_E4M3FN, 8},
    [TSV_FLOAT8_E5M2] = {"float8_e5m2", CODE_FLOAT8_E5M2, 8},
};

static tsv_dtype known_or_none(tsv_dtype dtype) {
  return (unsigned)dtype < DTYPE_COUNT ? dtype : TSV_NO_DTYPE;
}

DLDataType tsv_dtype_to_dlpack(tsv_dtype dtype) {
  dtype = known_or_none(dtype);
  return (DLDataType){.code = types[dtype].code, .bits = types[dtype].bits, .lanes = 1};
}

tsv_dtype tsv_dtype_from_dlpack(DLDataType dtype) {
  if (dtype.lanes != 1) return TSV_NO_DTYPE;
#pragma GCC unroll 32
  for (int known = TSV_BOOL; known < DTYPE_COUNT; known++)
    if (types[known].code == dtype.code && types[known].bits == dtype.bits) return (tsv_dtype)known;
  return TSV_NO_DTYPE;
}

const char *tsv_dtype_name(tsv_dtype dtype) { return types[known_or_none(dtype)].name; }

size_t tsv_dtype_size(tsv_dtype dtype) { return types[known_or_none(dtype)].bits / 8u; }

dtype_text tsv_dtype_text(dtype_set set) {
  dtype_text result = {""};
  size_t used = 0;
  for (; set; set &= set - 1) {
    const bool last = (set & (set - 1)) == 0;
    const char *separator = used == 0 ? "" : last ? " or " : ", ";
    used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%s", separator,
                             types[__builtin_ctz(set)].name);
  }
  return result;
}
