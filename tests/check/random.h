/* The random choices of a case, which depend only on its name and the seed. */
#ifndef CHECK_RANDOM_H
#define CHECK_RANDOM_H

#include "reference/tensor.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define LIST(type, ...) ((const type[]){__VA_ARGS__})
#define PICK(type, ...) (LIST(type, __VA_ARGS__)[below(LENGTH(LIST(type, __VA_ARGS__)))])
#define SHAPE(...) ((ref_shape){LENGTH(LIST(int64_t, __VA_ARGS__)), {__VA_ARGS__}})
#define NO_AXES ((ref_shape){0})

extern uint64_t random_state;

void seed_random(uint64_t seed, const char *name);

/* SplitMix64. */
static inline uint64_t random_bits(void) {
  uint64_t bits = random_state += 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

/* In [0, 1). */
static inline double uniform(void) { return (double)(int64_t)(random_bits() >> 11) * 0x1p-53; }

/* A fuzzer's bytes. While they last they make a case's choices, two bytes each: its shapes, layouts
 * and options, but not the bulk of its values. */
typedef struct script_bytes {
  const uint8_t *next;
  size_t left;
} script_bytes;

extern script_bytes script;

/* In [0, 1), by the script or else at random. */
double choice(void);

/* Independent flags, likewise; at least 16. */
unsigned chosen_flags(void);

static inline int64_t below(int64_t limit) { return (int64_t)(choice() * (double)limit); }
static inline int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
static inline bool one_in(int64_t odds) { return below(odds) == 0; }

void random_bytes(char *bytes, int64_t count);

/* 0 to count - 1, in random order. */
void random_order(int *order, int count);

/* ---- Lengths and shapes ---------------------------------------------------------------------- */

/* 1 to 34, then each 2^k and 3 * 2^k with its two neighbours: 48, 64, 96, 128 and so on. */
int64_t swept_length(int step);
enum { STEPS_TO_4096 = 76, STEPS_TO_262144 = 112 };

/* In [low, high], as likely in each octave, and mostly on or near a multiple of a tile. */
int64_t edge_length(int64_t low, int64_t high);

/* How many groups of `each` make up about `total`; at least one. */
int64_t groups_in(int64_t total, int64_t each);

/* A shape of about that many elements. */
ref_shape shape_of_rank(int rank, int64_t elements);

/* Of any rank up to the limit, with up to about that many elements; sometimes empty. */
ref_shape any_shape(int64_t elements);

/* A shape that broadcasts to `shape`. */
ref_shape narrower(ref_shape shape);

/* The axis as a caller may spell it: counted from either end. */
int either_sign(int axis, int rank);

#endif
