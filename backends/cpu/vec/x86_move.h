/* What the AVX2 and AVX-512 forms of move.h share, given their zips and shuffle_lanes. */

/* In each lane, the even elements and then the odd ones. */
ALWAYS_INLINE vbytes evens_first(vbytes v, int width) {
  const __m128i of_1 = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
  const __m128i of_2 = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
  const __m128i of_4 = _mm_setr_epi8(0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15);
  return width == 8 ? v : shuffle_lanes(v, width == 1 ? of_1 : width == 2 ? of_2 : of_4);
}

ALWAYS_INLINE vbytes unzip_even(vbytes a, vbytes b, int width) {
  return zip_low(evens_first(a, width), evens_first(b, width), 8);
}

ALWAYS_INLINE vbytes unzip_odd(vbytes a, vbytes b, int width) {
  return zip_high(evens_first(a, width), evens_first(b, width), 8);
}

/* 4, 8 or 16 bytes. */
ALWAYS_INLINE __m128i load_low(const void *from, int bytes) {
  if (bytes == 4) return _mm_loadu_si32(from);
  return bytes == 8 ? _mm_loadl_epi64(from) : _mm_loadu_si128(from);
}
