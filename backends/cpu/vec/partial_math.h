/* Part of a 16-byte vector, for the instruction sets that have no masked loads and stores. */
#ifndef TSV_CPU_VEC_PARTIAL_MATH_H
#define TSV_CPU_VEC_PARTIAL_MATH_H

/* Fewer than 16 bytes, without a call. */
ALWAYS_INLINE void copy_under_16(char *to, const char *from, int64_t bytes) {
  if (bytes & 8) memcpy(to, from, 8);
  if (bytes & 4) memcpy(to + (bytes & 8), from + (bytes & 8), 4);
  if (bytes & 2) memcpy(to + (bytes & 12), from + (bytes & 12), 2);
  if (bytes & 1) to[bytes & 14] = from[bytes & 14];
}

ALWAYS_INLINE vu32 bits_load_first(const void *from, int64_t bytes) {
  vu32 bits = {0};
  copy_under_16((char *)&bits, from, bytes);
  return bits;
}

ALWAYS_INLINE void bits_store_first(void *to, vu32 bits, int64_t bytes) {
  copy_under_16(to, (const char *)&bits, bytes);
}

#endif
