/* What math.h needs, in AArch64's NEON. */
#ifndef TSV_CPU_VEC_NEON_MATH_H
#define TSV_CPU_VEC_NEON_MATH_H

#include <arm_neon.h>

#include "vec/partial_math.h"

#define MATH_HAS_FMA 1

ALWAYS_INLINE vf32 f32_fma(vf32 a, vf32 b, vf32 c) { return vfmaq_f32(c, a, b); }
ALWAYS_INLINE vf64 f64_fma(vf64 a, vf64 b, vf64 c) { return vfmaq_f64(c, a, b); }
ALWAYS_INLINE vf32 f32_max(vf32 a, vf32 b) { return vmaxq_f32(a, b); }
ALWAYS_INLINE vf64 f64_max(vf64 a, vf64 b) { return vmaxq_f64(a, b); }
ALWAYS_INLINE vf32 f32_min(vf32 a, vf32 b) { return vminq_f32(a, b); }
ALWAYS_INLINE vf64 f64_min(vf64 a, vf64 b) { return vminq_f64(a, b); }

ALWAYS_INLINE vf32 f32_select(vi32 mask, vf32 yes, vf32 no) {
  return vbslq_f32((uint32x4_t)mask, yes, no);
}

ALWAYS_INLINE vf64 f64_select(vi64 mask, vf64 yes, vf64 no) {
  return vbslq_f64((uint64x2_t)mask, yes, no);
}

ALWAYS_INLINE vi32 f32_zero_bytes(const void *from) {
  uint32_t bytes;
  memcpy(&bytes, from, sizeof bytes);
  return (vi32)vceqzq_u32(vdupq_n_u32(bytes) & (uint32x4_t){0xff, 0xff00, 0xff0000, 0xff000000});
}

ALWAYS_INLINE vi64 f64_zero_bytes(const void *from) {
  uint16_t bytes;
  memcpy(&bytes, from, sizeof bytes);
  return (vi64)vceqzq_u64((uint64x2_t)vdupq_n_u16(bytes) & (uint64x2_t){0xff, 0xff00});
}

ALWAYS_INLINE vf32 f32_widen_float16(const void *from) {
  return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

ALWAYS_INLINE vf32 f32_widen_bfloat16(const void *from) {
  return (vf32)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16);
}

ALWAYS_INLINE vu32 f32_narrow_float16(vf32 low, vf32 high) {
  return (vu32)vcvt_high_f16_f32(vcvt_f16_f32(low), high);
}

/* As in avx2_math.h. */
ALWAYS_INLINE vu32 f32_narrow_bfloat16(vf32 low, vf32 high) {
  const uint16x8_t dropped = vuzp1q_u16((uint16x8_t)low, (uint16x8_t)high);
  const uint16x8_t kept = vuzp2q_u16((uint16x8_t)low, (uint16x8_t)high);
  const uint16x8_t carry = vqsubq_u16(dropped, ~kept & 1) >> 15;
  return (vu32)vmaxq_u16((uint16x8_t)vqaddq_s16((int16x8_t)kept, (int16x8_t)carry), kept);
}

ALWAYS_INLINE vu32 bits_permute(vu32 bits, vu32 places) {
  return (vu32)vqtbl1q_u8((uint8x16_t)bits, (uint8x16_t)(places * 0x04040404 + 0x03020100));
}

#endif
