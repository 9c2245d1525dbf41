#include "random.h"

uint64_t random_state;
script_bytes script;

void seed_random(uint64_t seed, const char *name) {
  random_state = seed;
  for (; *name; name++)
    random_state = random_bits() + (unsigned char)*name;
}

static bool read_script(uint16_t *word) {
  if (script.left < sizeof *word) return false;
  memcpy(word, script.next, sizeof *word);
  script = (script_bytes){script.next + sizeof *word, script.left - sizeof *word};
  return true;
}

double choice(void) {
  uint16_t word;
  return read_script(&word) ? (word + (double)(random_bits() >> 32) * 0x1p-32) * 0x1p-16
                            : uniform();
}

unsigned chosen_flags(void) {
  uint16_t word;
  return read_script(&word) ? word : (unsigned)random_bits();
}

void random_bytes(char *bytes, int64_t count) {
  for (; count >= 8; count -= 8, bytes += 8)
    memcpy(bytes, &(uint64_t){random_bits()}, 8);
  for (; count > 0; count--)
    *bytes++ = (char)random_bits();
}

void random_order(int *order, int count) {
  for (int i = 0; i < count; i++) {
    int64_t other = below(i + 1);
    order[i] = i;
    order[i] = order[other];
    order[other] = i;
  }
}

int64_t swept_length(int step) {
  if (step < 34) return step + 1;
  int edge = (step - 34) / 3, neighbour = (step - 34) % 3 - 1;
  return ((int64_t)(edge % 2 ? 64 : 48) << edge / 2) + neighbour;
}

int64_t edge_length(int64_t low, int64_t high) {
  int64_t length = (int64_t)((double)low * pow((double)(high + 1) / (double)low, choice()));
  int64_t tile = 1, tiles = PICK(int64_t, 2, 4, 8);
  while (tile * tiles <= length)
    tile *= 2;
  int64_t near = length / tile * tile + PICK(int64_t, 0, 0, 0, 0, -1, 1, -8, 8, 4, 16);
  return near >= low && near <= high && !one_in(5) ? near : length;
}

int64_t groups_in(int64_t total, int64_t each) { return each > 0 ? total / each + 1 : 1; }

ref_shape shape_of_rank(int rank, int64_t elements) {
  ref_shape shape = {.rank = rank};
  int order[REF_MAX_RANK];
  random_order(order, rank);
  for (int i = 0; i < rank; i++) {
    double fair_share = pow((double)elements, 1.0 / (rank - i));
    int64_t extent = edge_length((int64_t)ceil(sqrt(fair_share)), (int64_t)(2 * fair_share));
    if (i == rank - 1 || extent > elements) extent = elements;
    shape.extents[order[i]] = extent;
    elements /= extent;
  }
  return shape;
}

ref_shape any_shape(int64_t elements) {
  int rank = PICK(int, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 6, 7, 9, 13, TSV_MAX_RANK);
  ref_shape shape = shape_of_rank(rank, rank > 6 ? elements : edge_length(4, elements));
  if (rank > 0 && one_in(5)) shape.extents[below(rank)] = one_in(2);
  return shape;
}

ref_shape narrower(ref_shape shape) {
  for (int axis = 0; axis < shape.rank; axis++)
    if (one_in(2)) shape.extents[axis] = 1;
  while (shape.rank > 0 && shape.extents[0] == 1 && one_in(2))
    shape = ref_without_axis(shape, 0);
  return shape;
}

int either_sign(int axis, int rank) { return one_in(2) ? axis : axis - (rank > 0 ? rank : 1); }
