/* move.h for AVX-512 F, BW, DQ and VL. */
#include <immintrin.h>

typedef __m512i vbytes;
enum { CAN_STREAM = 1 };

ALWAYS_INLINE void bytes_stream(void *to, vbytes v, bool in_order) {
  if (in_order && tsv_cpu_bypass_is_slow) {
    prefetch(to, PREFETCH_BYTES);
    _mm512_store_si512(to, v);
  } else {
    _mm512_stream_si512(to, v);
  }
}

ALWAYS_INLINE void stream_fence(void) { _mm_sfence(); }

ALWAYS_INLINE vbytes load_lanes(const char *from, int64_t step) {
  vbytes v = _mm512_castsi128_si512(_mm_loadu_si128((const void *)from));
  v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(from + step)), 1);
  v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(from + 2 * step)), 2);
  return _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(from + 3 * step)), 3);
}

ALWAYS_INLINE void store_lanes(char *to, int64_t step, vbytes v) {
  _mm_storeu_si128((void *)to, _mm512_castsi512_si128(v));
  _mm_storeu_si128((void *)(to + step), _mm512_extracti32x4_epi32(v, 1));
  _mm_storeu_si128((void *)(to + 2 * step), _mm512_extracti32x4_epi32(v, 2));
  _mm_storeu_si128((void *)(to + 3 * step), _mm512_extracti32x4_epi32(v, 3));
}

ALWAYS_INLINE vbytes zip_low(vbytes a, vbytes b, int width) {
  switch (width) {
  case 1: return _mm512_unpacklo_epi8(a, b);
  case 2: return _mm512_unpacklo_epi16(a, b);
  case 4: return _mm512_unpacklo_epi32(a, b);
  default: return _mm512_unpacklo_epi64(a, b);
  }
}

ALWAYS_INLINE vbytes zip_high(vbytes a, vbytes b, int width) {
  switch (width) {
  case 1: return _mm512_unpackhi_epi8(a, b);
  case 2: return _mm512_unpackhi_epi16(a, b);
  case 4: return _mm512_unpackhi_epi32(a, b);
  default: return _mm512_unpackhi_epi64(a, b);
  }
}

ALWAYS_INLINE vbytes shuffle_lanes(vbytes v, __m128i order) {
  return _mm512_shuffle_epi8(v, _mm512_broadcast_i32x4(order));
}

#include "vec/x86_move.h"

ALWAYS_INLINE vbytes bytes_select(const char *mask, vbytes yes, vbytes no, int width) {
  const int lanes = (int)sizeof(vbytes) / width;
  if (width == 1) {
    const vbytes bytes = _mm512_loadu_si512(mask);
    return _mm512_mask_blend_epi8(_mm512_test_epi8_mask(bytes, bytes), no, yes);
  }
  if (width == 2) {
    const __m256i bytes = _mm256_loadu_si256((const void *)mask);
    return _mm512_mask_blend_epi16(_mm256_test_epi8_mask(bytes, bytes), no, yes);
  }
  const __mmask16 set = _mm_test_epi8_mask(load_low(mask, lanes), load_low(mask, lanes));
  return width == 4 ? _mm512_mask_blend_epi32(set, no, yes)
                    : _mm512_mask_blend_epi64((__mmask8)set, no, yes);
}

ALWAYS_INLINE uint64_t mask_to_bits(const char *mask) {
  const vbytes bytes = _mm512_loadu_si512(mask);
  return _mm512_test_epi8_mask(bytes, bytes);
}

ALWAYS_INLINE int pack_step(int width) { return width == 8 ? 8 : 16; }

/* These sets compress nothing narrower than 32 bits, so narrow elements travel widened. */
ALWAYS_INLINE vbytes load_step(const void *from, int width) {
  if (width == 1) return _mm512_cvtepu8_epi32(_mm_loadu_si128(from));
  return width == 2 ? _mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) : _mm512_loadu_si512(from);
}

ALWAYS_INLINE void store_step(void *to, vbytes v, int width) {
  if (width == 1)
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8(v));
  else if (width == 2)
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16(v));
  else
    _mm512_storeu_si512(to, v);
}

/* In a register, since compressing to memory is very slow on AMD's cores. */
ALWAYS_INLINE void compress_step(void *to, const void *from, unsigned bits, int width) {
  const vbytes v = load_step(from, width);
  store_step(to,
             width == 8 ? _mm512_mask_compress_epi64(v, (__mmask8)bits, v)
                        : _mm512_mask_compress_epi32(v, (__mmask16)bits, v),
             width);
}

ALWAYS_INLINE void expand_step(void *to, const void *packed, const void *rest, unsigned bits,
                               int width) {
  const vbytes next = load_step(packed, width), others = load_step(rest, width);
  store_step(to,
             width == 8 ? _mm512_mask_expand_epi64(others, (__mmask8)bits, next)
                        : _mm512_mask_expand_epi32(others, (__mmask16)bits, next),
             width);
}

#define HAS_MASKED_STORES

ALWAYS_INLINE bool can_store_masked(int width) { return width <= 8; }

ALWAYS_INLINE void store_masked(void *to, uint64_t bits, vbytes v, int width) {
  switch (width) {
  case 1: _mm512_mask_storeu_epi8(to, bits, v); break;
  case 2: _mm512_mask_storeu_epi16(to, (__mmask32)bits, v); break;
  case 4: _mm512_mask_storeu_epi32(to, (__mmask16)bits, v); break;
  default: _mm512_mask_storeu_epi64(to, (__mmask8)bits, v);
  }
}

/* The 16 elements of a step, 32 bits wide. */
ALWAYS_INLINE vbytes expand_widened(const char *packed, uint64_t bits, int step, int width) {
  const int64_t earlier = __builtin_popcountll(_bzhi_u64(bits, (unsigned)step * 16));
  return _mm512_maskz_expand_epi32((__mmask16)(bits >> step * 16),
                                   load_step(packed + earlier * width, width));
}

ALWAYS_INLINE vbytes bytes_expand(const char *packed, uint64_t bits, int width) {
  if (width == 8) return _mm512_maskz_expand_epi64((__mmask8)bits, _mm512_loadu_si512(packed));
  const vbytes first = expand_widened(packed, bits, 0, width);
  if (width == 4) return first;
  const vbytes second = expand_widened(packed, bits, 1, width);
  if (width == 2)
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvtepi32_epi16(first)),
                              _mm512_cvtepi32_epi16(second), 1);
  vbytes v = _mm512_castsi128_si512(_mm512_cvtepi32_epi8(first));
  v = _mm512_inserti32x4(v, _mm512_cvtepi32_epi8(second), 1);
  v = _mm512_inserti32x4(v, _mm512_cvtepi32_epi8(expand_widened(packed, bits, 2, width)), 2);
  return _mm512_inserti32x4(v, _mm512_cvtepi32_epi8(expand_widened(packed, bits, 3, width)), 3);
}
