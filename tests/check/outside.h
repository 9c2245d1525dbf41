/* Device memory beyond the arena, for offsets that do not fit in 32 bits. */
#ifndef CHECK_OUTSIDE_H
#define CHECK_OUTSIDE_H

#include "tensor.h"

/* Lasts until the case ends. Skips the case if the device is too small. */
const DLTensor *allocate_outside(tsv_dtype dtype, ref_shape shape);
void free_outside(void);

/* Has the library get one of the case's tensors with its outermost stride stretched over 8 GB, so
 * that a small problem has large offsets. */
void stretch_a_tensor(void);

/* Copy that tensor, if there is one, from its place in the arena and back. */
void load_stretched(void);
void store_stretched(void);

#endif
