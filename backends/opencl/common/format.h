#ifndef TSV_OPENCL_COMMON_FORMAT_H
#define TSV_OPENCL_COMMON_FORMAT_H

#include "runtime/program.h"

/* How a program stores its numbers as `wanted`: its own type, or one that adds in the same. */
static inline int format_of(variant program, variant wanted) {
  if (wanted.kind == program.kind) return AS_ELEMENTS;
  return wanted.kind == FLOAT16 ? AS_FLOAT16 : wanted.kind == BFLOAT16 ? AS_BFLOAT16 : AS_NUMBERS;
}

#endif
