/* move.h for AVX2. */
#include <immintrin.h>

#include "vec/tables.h"

typedef __m256i vbytes;
enum { CAN_STREAM = 1 };

ALWAYS_INLINE void bytes_stream(void *to, vbytes v, bool in_order) {
  (void)in_order;
  _mm256_stream_si256(to, v);
}

ALWAYS_INLINE void stream_fence(void) { _mm_sfence(); }

ALWAYS_INLINE vbytes load_lanes(const char *from, int64_t step) {
  return _mm256_loadu2_m128i((const void *)(from + step), (const void *)from);
}

ALWAYS_INLINE void store_lanes(char *to, int64_t step, vbytes v) {
  _mm256_storeu2_m128i((void *)(to + step), (void *)to, v);
}

ALWAYS_INLINE vbytes zip_low(vbytes a, vbytes b, int width) {
  switch (width) {
  case 1: return _mm256_unpacklo_epi8(a, b);
  case 2: return _mm256_unpacklo_epi16(a, b);
  case 4: return _mm256_unpacklo_epi32(a, b);
  default: return _mm256_unpacklo_epi64(a, b);
  }
}

ALWAYS_INLINE vbytes zip_high(vbytes a, vbytes b, int width) {
  switch (width) {
  case 1: return _mm256_unpackhi_epi8(a, b);
  case 2: return _mm256_unpackhi_epi16(a, b);
  case 4: return _mm256_unpackhi_epi32(a, b);
  default: return _mm256_unpackhi_epi64(a, b);
  }
}

ALWAYS_INLINE vbytes shuffle_lanes(vbytes v, __m128i order) {
  return _mm256_shuffle_epi8(v, _mm256_broadcastsi128_si256(order));
}

#include "vec/x86_move.h"

ALWAYS_INLINE void store_low(void *to, __m128i v, int bytes) { memcpy(to, &v, (size_t)bytes); }

/* All ones in each element whose mask byte is zero. */
ALWAYS_INLINE vbytes false_elements(const char *mask, int width) {
  const vbytes zero = _mm256_setzero_si256();
  switch (width) {
  case 1: return _mm256_cmpeq_epi8(_mm256_loadu_si256((const void *)mask), zero);
  case 2: return _mm256_cmpeq_epi16(_mm256_cvtepu8_epi16(load_low(mask, 16)), zero);
  case 4: return _mm256_cmpeq_epi32(_mm256_cvtepu8_epi32(load_low(mask, 8)), zero);
  default: return _mm256_cmpeq_epi64(_mm256_cvtepu8_epi64(load_low(mask, 4)), zero);
  }
}

ALWAYS_INLINE vbytes bytes_select(const char *mask, vbytes yes, vbytes no, int width) {
  return _mm256_blendv_epi8(yes, no, false_elements(mask, width));
}

ALWAYS_INLINE uint64_t mask_to_bits(const char *mask) {
  const uint64_t low = (uint32_t)_mm256_movemask_epi8(false_elements(mask, 1));
  const uint64_t high = (uint32_t)_mm256_movemask_epi8(false_elements(mask + 32, 1));
  return ~(low | high << 32);
}

ALWAYS_INLINE int pack_step(int width) { return width == 8 ? 4 : 8; }

/* A table's order as a shuffle of bytes; negative entries stay negative. */
ALWAYS_INLINE __m128i byte_order(const int8_t *order, int width) {
  const __m128i places = load_low(order, 8);
  if (width == 1) return places;
  const __m128i doubled = _mm_add_epi8(places, places);
  return _mm_unpacklo_epi8(doubled, _mm_or_si128(doubled, _mm_set1_epi8(1)));
}

/* A table's order as a shuffle of 32-bit words. */
ALWAYS_INLINE vbytes word_order(int8_t table[][8], unsigned bits, int width) {
  return _mm256_cvtepi8_epi32(load_low(table[width == 8 ? tsv_doubled_bits[bits] : bits], 8));
}

ALWAYS_INLINE void compress_step(void *to, const void *from, unsigned bits, int width) {
  if (width <= 2) {
    const __m128i order = byte_order(tsv_compress_order[bits], width);
    store_low(to, _mm_shuffle_epi8(load_low(from, 8 * width), order), 8 * width);
  } else {
    const vbytes order = word_order(tsv_compress_order, bits, width);
    _mm256_storeu_si256(to, _mm256_permutevar8x32_epi32(_mm256_loadu_si256(from), order));
  }
}

ALWAYS_INLINE void expand_step(void *to, const void *packed, const void *rest, unsigned bits,
                               int width) {
  if (width <= 2) {
    const __m128i order = byte_order(tsv_expand_order[bits], width);
    const __m128i placed = _mm_shuffle_epi8(load_low(packed, 8 * width), order);
    store_low(to, _mm_blendv_epi8(placed, load_low(rest, 8 * width), order), 8 * width);
  } else {
    const vbytes order = word_order(tsv_expand_order, bits, width);
    const vbytes placed = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(packed), order);
    _mm256_storeu_si256(to, _mm256_blendv_epi8(placed, _mm256_loadu_si256(rest), order));
  }
}

#define HAS_MASKED_STORES

ALWAYS_INLINE bool can_store_masked(int width) { return width == 4 || width == 8; }

/* The instruction goes by the top bit of each 32-bit word. */
ALWAYS_INLINE void store_masked(void *to, uint64_t bits, vbytes v, int width) {
  const vbytes shifts = width == 4 ? _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24)
                                   : _mm256_setr_epi32(31, 31, 30, 30, 29, 29, 28, 28);
  _mm256_maskstore_epi32(to, _mm256_sllv_epi32(_mm256_set1_epi32((int)bits), shifts), v);
}

ALWAYS_INLINE vbytes bytes_expand(const void *packed, uint64_t bits, int width) {
  return _mm256_permutevar8x32_epi32(_mm256_loadu_si256(packed),
                                     word_order(tsv_expand_order, (unsigned)bits, width));
}
