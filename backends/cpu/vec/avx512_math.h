/* What math.h needs, in AVX-512 F, BW, DQ and VL. */
#ifndef TSV_CPU_VEC_AVX512_MATH_H
#define TSV_CPU_VEC_AVX512_MATH_H

#include <immintrin.h>

#define MATH_HAS_FMA 1

ALWAYS_INLINE vf32 f32_fma(vf32 a, vf32 b, vf32 c) { return _mm512_fmadd_ps(a, b, c); }
ALWAYS_INLINE vf64 f64_fma(vf64 a, vf64 b, vf64 c) { return _mm512_fmadd_pd(a, b, c); }
ALWAYS_INLINE vf32 f32_max(vf32 a, vf32 b) { return _mm512_max_ps(a, b); }
ALWAYS_INLINE vf64 f64_max(vf64 a, vf64 b) { return _mm512_max_pd(a, b); }
ALWAYS_INLINE vf32 f32_min(vf32 a, vf32 b) { return _mm512_min_ps(a, b); }
ALWAYS_INLINE vf64 f64_min(vf64 a, vf64 b) { return _mm512_min_pd(a, b); }

ALWAYS_INLINE vf32 f32_select(vi32 mask, vf32 yes, vf32 no) {
  return (vf32)_mm512_ternarylogic_epi32((__m512i)mask, (__m512i)yes, (__m512i)no,
                                         0xca /* a ? b : c */);
}

ALWAYS_INLINE vf64 f64_select(vi64 mask, vf64 yes, vf64 no) {
  return (vf64)f32_select((vi32)mask, (vf32)yes, (vf32)no);
}

ALWAYS_INLINE vi32 f32_zero_bytes(const void *from) {
  return (vi32)_mm512_cvtepi8_epi32(_mm_cmpeq_epi8(_mm_loadu_si128(from), _mm_setzero_si128()));
}

ALWAYS_INLINE vi64 f64_zero_bytes(const void *from) {
  return (vi64)_mm512_cvtepi8_epi64(_mm_cmpeq_epi8(_mm_loadu_si64(from), _mm_setzero_si128()));
}

ALWAYS_INLINE vf32 f32_widen_float16(const void *from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

ALWAYS_INLINE vf32 f32_widen_bfloat16(const void *from) {
  return (vf32)((vu32)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16);
}

ALWAYS_INLINE vu32 f32_narrow_float16(vf32 low, vf32 high) {
  const __m256i a = _mm512_maskz_cvtps_ph(0xffff, low, _MM_FROUND_TO_NEAREST_INT);
  const __m256i b = _mm512_maskz_cvtps_ph(0xffff, high, _MM_FROUND_TO_NEAREST_INT);
  return (vu32)_mm512_inserti64x4(_mm512_castsi256_si512(a), b, 1);
}

/* The result is in the high half of each lane. */
ALWAYS_INLINE __m512i f32_round_to_bfloat16(vf32 value) {
  const __m512i bits = (__m512i)value, bias = (__m512i)(0x7fff + ((vu32)value >> 16 & 1));
  return _mm512_mask_add_epi32(bits, _mm512_cmp_ps_mask(value, value, _CMP_ORD_Q), bits, bias);
}

ALWAYS_INLINE vu32 f32_narrow_bfloat16(vf32 low, vf32 high) {
  const vu32 lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const vu32 high_halves = (4 * lanes + 1) | (4 * lanes + 3) << 16;
  return (vu32)_mm512_permutex2var_epi16(f32_round_to_bfloat16(low), (__m512i)high_halves,
                                         f32_round_to_bfloat16(high));
}

ALWAYS_INLINE vu32 bits_permute(vu32 bits, vu32 places) {
  return (vu32)_mm512_permutexvar_epi32((__m512i)places, (__m512i)bits);
}

ALWAYS_INLINE vu32 bits_load_first(const void *from, int64_t bytes) {
  return (vu32)_mm512_maskz_loadu_epi8(((__mmask64)1 << bytes) - 1, from);
}

ALWAYS_INLINE void bits_store_first(void *to, vu32 bits, int64_t bytes) {
  _mm512_mask_storeu_epi8(to, ((__mmask64)1 << bytes) - 1, (__m512i)bits);
}

/* The same for at most half a vector's bytes. */
ALWAYS_INLINE vu32 bits_load_half(const void *from, int64_t bytes) {
  const __mmask32 mask = (__mmask32)(((uint64_t)1 << bytes) - 1);
  if (bytes == 32) return (vu32)_mm512_zextsi256_si512(_mm256_loadu_si256(from));
  if (bytes == 16) return (vu32)_mm512_zextsi128_si512(_mm_loadu_si128(from));
  if (bytes > 16) return (vu32)_mm512_zextsi256_si512(_mm256_maskz_loadu_epi8(mask, from));
  return (vu32)_mm512_zextsi128_si512(bytes == 4 ? _mm_loadu_si32(from)
                                                 : _mm_maskz_loadu_epi8((__mmask16)mask, from));
}

ALWAYS_INLINE void bits_store_half(void *to, vu32 bits, int64_t bytes) {
  const __mmask32 mask = (__mmask32)(((uint64_t)1 << bytes) - 1);
  if (bytes == 32)
    _mm256_storeu_si256(to, _mm512_castsi512_si256((__m512i)bits));
  else if (bytes > 16)
    _mm256_mask_storeu_epi8(to, mask, _mm512_castsi512_si256((__m512i)bits));
  else if (bytes == 16)
    _mm_storeu_si128(to, _mm512_castsi512_si128((__m512i)bits));
  else if (bytes == 4)
    _mm_storeu_si32(to, _mm512_castsi512_si128((__m512i)bits));
  else
    _mm_mask_storeu_epi8(to, (__mmask16)mask, _mm512_castsi512_si128((__m512i)bits));
}

#endif
