/* math.h under one set of names, for code that is compiled once for each computing type. Define
 * REAL_BITS as 32 or 64 first. */
#ifndef TSV_CPU_VEC_REAL_H
#define TSV_CPU_VEC_REAL_H

#include <float.h>
#include <math.h>

#include "vec/math.h"

#if REAL_BITS == 32

typedef float real;
typedef vf32 vreal;
typedef vi32 vmask;
typedef vu32 vbits;
#define REAL(name) f32_##name
#define REAL_DTYPE TSV_FLOAT32
#define REAL_MAX FLT_MAX
#define FRACTION_BITS (FLT_MANT_DIG - 1)

#define load_as f32_load
#define store_as f32_store

#else

typedef double real;
typedef vf64 vreal;
typedef vi64 vmask;
typedef vu64 vbits;
#define REAL(name) f64_##name
#define REAL_DTYPE TSV_FLOAT64
#define REAL_MAX DBL_MAX
#define FRACTION_BITS (DBL_MANT_DIG - 1)

#define load_as(dtype, from, count) ((void)(dtype), f64_load(from, count))
#define store_as(dtype, to, value, count) ((void)(dtype), f64_store(to, value, count))

#endif

enum { REAL_BYTES = REAL_BITS / 8, LANES = MATH_BYTES / REAL_BYTES };

#define splat REAL(splat)
#define vfma REAL(fma)
#define vmax REAL(max)
#define vmin REAL(min)
#define vselect REAL(select)
#define unmasked_lanes REAL(unmasked)

ALWAYS_INLINE void vstore(real *to, vreal value) { store_as(REAL_DTYPE, to, value, LANES); }

ALWAYS_INLINE vmask first_lanes(int64_t count) {
  return (vmask)((vi32)lane_numbers() < (int32_t)count * (REAL_BYTES / 4));
}

/* The sum or the maximum of the lanes, by halves. */
ALWAYS_INLINE real fold_lanes(vreal lanes, bool maximum) {
#pragma GCC unroll 4
  for (int bytes = MATH_BYTES / 2; bytes >= REAL_BYTES; bytes /= 2) {
    const vreal other = (vreal)bits_swap((vu32)lanes, bytes);
    lanes = maximum ? vmax(lanes, other) : lanes + other;
  }
  return lanes[0];
}

ALWAYS_INLINE real sum_lanes(vreal lanes) { return fold_lanes(lanes, false); }

#endif
