/* What math.h needs, in plain C. */
#ifndef TSV_CPU_VEC_PORTABLE_MATH_H
#define TSV_CPU_VEC_PORTABLE_MATH_H

#include "vec/partial_math.h"

#define MATH_HAS_FMA 0

typedef uint16_t vu16 __attribute__((vector_size(MATH_BYTES)));

ALWAYS_INLINE vf32 f32_fma(vf32 a, vf32 b, vf32 c) { return a * b + c; }
ALWAYS_INLINE vf64 f64_fma(vf64 a, vf64 b, vf64 c) { return a * b + c; }

ALWAYS_INLINE vf32 f32_select(vi32 mask, vf32 yes, vf32 no) {
  return (vf32)((mask & (vi32)yes) | (~mask & (vi32)no));
}

ALWAYS_INLINE vf64 f64_select(vi64 mask, vf64 yes, vf64 no) {
  return (vf64)f32_select((vi32)mask, (vf32)yes, (vf32)no);
}

ALWAYS_INLINE vf32 f32_max(vf32 a, vf32 b) { return f32_select(a > b, a, b); }
ALWAYS_INLINE vf32 f32_min(vf32 a, vf32 b) { return f32_select(a < b, a, b); }
ALWAYS_INLINE vf64 f64_max(vf64 a, vf64 b) { return f64_select((vi64)(a > b), a, b); }
ALWAYS_INLINE vf64 f64_min(vf64 a, vf64 b) { return f64_select((vi64)(a < b), a, b); }

ALWAYS_INLINE vi32 f32_zero_bytes(const void *from) {
  const uint8_t *bytes = from;
  return (vi32){bytes[0], bytes[1], bytes[2], bytes[3]} == 0;
}

ALWAYS_INLINE vi64 f64_zero_bytes(const void *from) {
  const uint8_t *bytes = from;
  return (vi64)((vi32){bytes[0], bytes[0], bytes[1], bytes[1]} == 0);
}

ALWAYS_INLINE vf32 f32_widen_float16(const void *from) {
  uint16_t bits[F32_LANES];
  memcpy(bits, from, sizeof bits);
  return (vf32){float_from_float16(bits[0]), float_from_float16(bits[1]),
                float_from_float16(bits[2]), float_from_float16(bits[3])};
}

ALWAYS_INLINE vf32 f32_widen_bfloat16(const void *from) {
  uint16_t bits[F32_LANES];
  memcpy(bits, from, sizeof bits);
  return (vf32)((vu32){bits[0], bits[1], bits[2], bits[3]} << 16);
}

static inline vu32 f32_narrow_float16(vf32 low, vf32 high) {
  vu16 bits = {0};
  for (int lane = 0; lane < F32_LANES; lane++) {
    bits[lane] = float16_from_float(low[lane]);
    bits[F32_LANES + lane] = float16_from_float(high[lane]);
  }
  return (vu32)bits;
}

ALWAYS_INLINE vu32 f32_round_to_bfloat16(vf32 value) {
  const vu32 bits = (vu32)value;
  const vu32 is_number = (vu32)(value == value); /* NOLINT(misc-redundant-expression) */
  return (bits + ((0x7fff + (bits >> 16 & 1)) & is_number)) >> 16;
}

ALWAYS_INLINE vu32 f32_narrow_bfloat16(vf32 low, vf32 high) {
  typedef uint32_t pair __attribute__((vector_size(2 * MATH_BYTES)));
  const vu32 a = f32_round_to_bfloat16(low), b = f32_round_to_bfloat16(high);
  const pair both = {a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
  return (vu32) __builtin_convertvector(both, vu16);
}

ALWAYS_INLINE vu32 bits_permute(vu32 bits, vu32 places) {
  return (vu32){bits[places[0]], bits[places[1]], bits[places[2]], bits[places[3]]};
}

#endif
