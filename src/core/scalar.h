/* Converting one number between element types. */
#ifndef TSV_CORE_SCALAR_H
#define TSV_CORE_SCALAR_H

#include "core/dtype.h"

typedef union scalar {
  _Alignas(MAX_WIDTH) unsigned char bytes[MAX_WIDTH];
  uint32_t bits32;
  uint64_t bits64;
  float float32;
  double float64;
} scalar;

/* Rounds a float to nearest even, and refuses any other value that `to` cannot hold. The bytes past
 * the type's width are zero. */
tsv_status tsv_convert_scalar(const char *operation, const char *name, const void *value,
                              tsv_dtype from, tsv_dtype to, scalar *result);

#endif
