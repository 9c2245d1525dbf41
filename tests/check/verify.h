/* Compares what the library left in the arena with what it should have. */
#ifndef CHECK_VERIFY_H
#define CHECK_VERIFY_H

#include "tensor.h"

/* Holds the outputs that have more than one right answer to the reference's ranges, and makes what
 * was found the expected answer from then on. */
void accept_results(void);

/* Fails unless every byte that was found equals that of `image`, but for opaque tensors. */
void compare_arena(char *image);

bool in_range(double value, ref_range range, tsv_dtype dtype);

#endif
