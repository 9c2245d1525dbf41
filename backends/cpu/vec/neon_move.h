/* move.h for NEON. */
#include <arm_neon.h>

#include "vec/generic_move.h"
#include "vec/tables.h"

ALWAYS_INLINE int pack_step(int width) { return width == 8 ? 4 : 8; }

/* A step spans up to two lanes. */
ALWAYS_INLINE int step_bytes(int width) { return pack_step(width) * width; }

ALWAYS_INLINE uint8x16_t load_lane(const void *from, int lane, int width) {
  if (width == 1) return vcombine_u8(vld1_u8(from), vdup_n_u8(0));
  return vld1q_u8((const uint8_t *)from + lane * LANE_BYTES);
}

ALWAYS_INLINE void store_lane(void *to, int lane, uint8x16_t v, int width) {
  if (width == 1)
    vst1_u8(to, vget_low_u8(v));
  else
    vst1q_u8((uint8_t *)to + lane * LANE_BYTES, v);
}

/* One lane of a table's order as a shuffle of bytes; negative entries stay out of range. */
ALWAYS_INLINE uint8x16_t byte_order(int8_t table[][8], unsigned bits, int lane, int width) {
  uint8x16_t order = load_lane(table[width == 8 ? tsv_doubled_bits[bits] : bits], 0, 1);
  for (int size = 1; size < width && size < 4; size *= 2) {
    const uint8x16_t even = vaddq_u8(order, order), odd = vorrq_u8(even, vdupq_n_u8(1));
    order = size == 2 && lane ? vzip2q_u8(even, odd) : vzip1q_u8(even, odd);
  }
  return order;
}

/* `rest` where the order is out of range. */
ALWAYS_INLINE uint8x16_t look_up(uint8x16_t rest, const void *from, uint8x16_t order, int width) {
  if (width <= 2) return vqtbx1q_u8(rest, load_lane(from, 0, width), order);
  const uint8x16x2_t lanes = {{load_lane(from, 0, width), load_lane(from, 1, width)}};
  return vqtbx2q_u8(rest, lanes, order);
}

ALWAYS_INLINE void compress_step(void *to, const void *from, unsigned bits, int width) {
  for (int lane = 0; lane * LANE_BYTES < step_bytes(width); lane++) {
    const uint8x16_t order = byte_order(tsv_compress_order, bits, lane, width);
    store_lane(to, lane, look_up(order, from, order, width), width);
  }
}

ALWAYS_INLINE void expand_step(void *to, const void *packed, const void *rest, unsigned bits,
                               int width) {
  for (int lane = 0; lane * LANE_BYTES < step_bytes(width); lane++) {
    const uint8x16_t order = byte_order(tsv_expand_order, bits, lane, width);
    store_lane(to, lane, look_up(load_lane(rest, lane, width), packed, order, width), width);
  }
}
