#include "mask/chosen.h"

/* How far ahead to prefetch: a block is about this long, and its successor follows it. */
enum { AHEAD_BYTES = 4096 };

void ISA(choose_places)(uint64_t *words, const char *mask, int64_t count, bool wanted) {
  const uint64_t flip = wanted ? 0 : UINT64_MAX;
  int64_t i = 0;
  for (; i + WORD_BITS <= count; i += WORD_BITS) {
    prefetch(mask, i + AHEAD_BYTES);
    *words++ = mask_to_bits(mask + i) ^ flip;
  }
  *words = 0;
  if (i == count) return;
  char last[WORD_BITS] = {0};
  copy_bytes(last, mask + i, (count - i) % WORD_BITS);
  *words = mask_to_bits(last) ^ flip;
}

ALWAYS_INLINE void write_singly(char *to, int64_t step, const char *from, uint64_t bits,
                                bool packed, int width) {
  for (int64_t taken = 0; bits; bits &= bits - 1, taken++) {
    const int64_t i = __builtin_ctzll(bits);
    memcpy(to + i * step, from + (packed ? taken : i) * width, (size_t)width);
  }
}

/* Up to WORD_BITS neighbouring places. */
ALWAYS_INLINE void write_neighbours(char *to, const char *from, uint64_t bits, int64_t count,
                                    bool packed, int width) {
  for (int line = 0; count == WORD_BITS && line < width; line++) {
    prefetch(to, AHEAD_BYTES + line * CACHE_LINE);
    if (packed) prefetch(from, PREFETCH_BYTES + line * CACHE_LINE);
  }
  if (bits == UINT64_MAX) {
    copy_bytes(to, from, WORD_BITS * width);
    return;
  }
  int64_t done = 0;
#ifdef HAS_MASKED_STORES
  const int lanes = VEC_BYTES / width;
  for (; can_store_masked(width) && done + lanes <= count; done += lanes) {
    const uint64_t chosen = bits & low_bits(lanes);
    store_masked(to + done * width, chosen,
                 packed ? bytes_expand(from, chosen, width) : bytes_load(from), width);
    from += (packed ? count_bits(chosen) : lanes) * width;
    bits = bits >> 1 >> (lanes - 1);
  }
#endif
  write_singly(to + done * width, width, from, bits, packed, width);
}

ALWAYS_INLINE void write_chosen(patch to, const char *from, const uint64_t *words, extent size,
                                bool packed, int width) {
  if (is_dense(&to, size, width)) to.column_step = width, size = (extent){1, area(size)};
  const scan chosen = {.words = (uint64_t *)words};
  for (int64_t row = 0; row < size.rows; row++) {
    for (int64_t column = 0; column < size.columns; column += WORD_BITS) {
      const int64_t count = min64(WORD_BITS, size.columns - column);
      const uint64_t bits = read_bits(chosen, (uint64_t)(row * size.columns + column), count);
      char *first = to.at + row * to.row_step + column * to.column_step;
      if (bits && to.column_step == width)
        write_neighbours(first, from, bits, count, packed, width);
      else
        write_singly(first, to.column_step, from, bits, packed, width);
      from += (packed ? count_bits(bits) : count) * width;
    }
  }
}

void ISA(copy_chosen)(const patch *to, const char *from, const uint64_t *words, extent size,
                      int width) {
  WITH_WIDTH(width, write_chosen, *to, from, words, size, false);
}

void ISA(spread_chosen)(const patch *to, const char *packed, const uint64_t *words, extent size,
                        int width) {
  WITH_WIDTH(width, write_chosen, *to, packed, words, size, true);
}
