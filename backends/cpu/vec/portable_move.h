/* move.h for any CPU. */
#include "vec/generic_move.h"

ALWAYS_INLINE int pack_step(int width) {
  (void)width;
  return 16;
}

ALWAYS_INLINE void compress_step(char *to, const char *from, unsigned bits, int width) {
  for (int i = 0; i < pack_step(width); i++) {
    memcpy(to, from + i * width, (size_t)width);
    to += (int)(bits >> i & 1) * width;
  }
}

ALWAYS_INLINE void expand_step(char *to, const char *packed, const char *rest, unsigned bits,
                               int width) {
  memmove(to, rest, (size_t)pack_step(width) * (size_t)width);
  for (; bits; bits &= bits - 1, packed += width)
    memcpy(to + __builtin_ctz(bits) * width, packed, (size_t)width);
}
