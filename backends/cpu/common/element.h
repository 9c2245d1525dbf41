/* Single elements of the floating-point types. */
#ifndef TSV_CPU_ELEMENT_H
#define TSV_CPU_ELEMENT_H

#include <string.h>

#include "common/base.h"

ALWAYS_INLINE uint32_t float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

ALWAYS_INLINE float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

ALWAYS_INLINE float float_from_bfloat16(uint16_t bits) {
  return float_from_bits((uint32_t)bits << 16);
}

/* To nearest even. */
ALWAYS_INLINE uint16_t bfloat16_from_float(float value) {
  const uint32_t bits = float_bits(value);
  const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (uint16_t)((value != value ? bits | 0x400000 : rounded) >> 16);
}

ALWAYS_INLINE float float_from_float16(uint16_t bits) {
  const uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
  const uint32_t magnitude = bits & 0x7fffu;
  const uint32_t rebias = (magnitude >= 0x7c00 ? 255u - 31 : 127u - 15) << 23;
  const uint32_t subnormal = float_bits((float)(int32_t)magnitude * 0x1p-24f);
  return float_from_bits(sign | (magnitude < 0x400 ? subnormal : (magnitude << 13) + rebias));
}

/* To nearest even. */
ALWAYS_INLINE uint16_t float16_from_float(float value) {
  const uint32_t sign = float_bits(value) >> 16 & 0x8000;
  const uint32_t magnitude = float_bits(value) & 0x7fffffff;
  if (value != value) return (uint16_t)(sign | 0x7e00);
  if (magnitude >= float_bits(0x1p16f)) return (uint16_t)(sign | 0x7c00);
  /* The last place of 0.5 is 2^-24, as of a float16 subnormal, so the addition does the rounding.
   */
  if (magnitude < float_bits(0x1p-14f))
    return (uint16_t)(sign | (float_bits(float_from_bits(magnitude) + 0.5f) - float_bits(0.5f)));
  const uint32_t rounded = magnitude + 0xfff + (magnitude >> 13 & 1);
  return (uint16_t)(sign | (rounded - ((127u - 15) << 23)) >> 13);
}

/* Bytes per element of a floating-point type of 16 bits or more. */
ALWAYS_INLINE int float_width(tsv_dtype dtype) {
  return dtype == TSV_FLOAT64 ? 8 : dtype == TSV_FLOAT32 ? 4 : 2;
}

/* One float16, bfloat16 or float32. */
ALWAYS_INLINE float load_float(tsv_dtype dtype, const void *from) {
  if (dtype == TSV_FLOAT32) return *(const float *)from;
  const uint16_t bits = *(const uint16_t *)from;
  return dtype == TSV_FLOAT16 ? float_from_float16(bits) : float_from_bfloat16(bits);
}

ALWAYS_INLINE void store_float(tsv_dtype dtype, void *to, float value) {
  if (dtype == TSV_FLOAT32)
    *(float *)to = value;
  else
    *(uint16_t *)to = dtype == TSV_FLOAT16 ? float16_from_float(value) : bfloat16_from_float(value);
}

/* Calls an ALWAYS_INLINE function with an added type as a last, constant argument. Pass a signed
 * integer type as its unsigned one. */
#define WITH_ADDED_TYPE(dtype, function, ...)                                                      \
  ((dtype) == TSV_FLOAT32    ? function(__VA_ARGS__, TSV_FLOAT32)                                  \
   : (dtype) == TSV_BFLOAT16 ? function(__VA_ARGS__, TSV_BFLOAT16)                                 \
   : (dtype) == TSV_FLOAT16  ? function(__VA_ARGS__, TSV_FLOAT16)                                  \
   : (dtype) == TSV_FLOAT64  ? function(__VA_ARGS__, TSV_FLOAT64)                                  \
   : (dtype) == TSV_UINT64   ? function(__VA_ARGS__, TSV_UINT64)                                   \
   : (dtype) == TSV_UINT32   ? function(__VA_ARGS__, TSV_UINT32)                                   \
   : (dtype) == TSV_UINT16   ? function(__VA_ARGS__, TSV_UINT16)                                   \
   : (dtype) == TSV_UINT8    ? function(__VA_ARGS__, TSV_UINT8)                                    \
                             : function(__VA_ARGS__, TSV_BOOL))

#endif
