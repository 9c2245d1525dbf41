/* Strided views of host memory, and a cursor that visits their elements in row-major order. */
#ifndef REFERENCE_TENSOR_H
#define REFERENCE_TENSOR_H

#include "number.h"

/* The parts of a complex number take one more axis. */
#define REF_MAX_RANK (TSV_MAX_RANK + 1)

typedef struct ref_shape {
  int rank;
  int64_t extents[REF_MAX_RANK];
} ref_shape;

typedef struct ref_tensor {
  char *data;
  tsv_dtype dtype;
  ref_shape shape;
  int64_t steps[REF_MAX_RANK]; /* in bytes */
} ref_tensor;

/* Zeroed memory for `free`. Ends the program if there is none. */
void *ref_allocate(int64_t count, size_t size);

int64_t ref_count(const ref_shape *shape);

/* The extent of the last axis; a 0-D tensor is a row of one. */
int64_t ref_row_length(const ref_shape *shape);

ref_shape ref_without_axis(ref_shape shape, int axis);
ref_shape ref_common_shape(const ref_shape *a, const ref_shape *b);

ref_tensor ref_dense(void *data, tsv_dtype dtype, const ref_shape *shape);

/* Here and in ref_walk, an absent tensor is all zeros. */
ref_tensor ref_broadcast(const ref_tensor *tensor, const ref_shape *shape);

/* A complex tensor as a real one with a last axis of 2; any other as it is. */
ref_tensor ref_parts(const ref_tensor *tensor);

/* The element at that place in row-major order. */
char *ref_element(const ref_tensor *tensor, int64_t place);

/* The slice at `position` on `axis`, without that axis. */
ref_tensor ref_slice(const ref_tensor *tensor, int axis, int64_t position);

/* The tensor with `axis` moved behind the others. */
ref_tensor ref_axis_last(const ref_tensor *tensor, int axis);

typedef struct ref_cursor {
  char *at;
  int64_t step, left; /* along the last axis */
  ref_tensor tensor;
  int64_t position[REF_MAX_RANK];
} ref_cursor;

/* Starts at the first element of `tensor`, broadcast to `shape`. */
ref_cursor ref_walk(const ref_tensor *tensor, const ref_shape *shape);

/* Walks `tensor`, broadcast to `shape`, with `axis` fastest. */
ref_cursor ref_walk_rows(const ref_tensor *tensor, const ref_shape *shape, int axis);

void ref_start_next_row(ref_cursor *cursor);

/* Returns the cursor's element and moves on. The first element follows the last. */
static inline char *ref_next(ref_cursor *cursor) {
  char *element = cursor->at;
  if (--cursor->left > 0)
    cursor->at += cursor->step;
  else
    ref_start_next_row(cursor);
  return element;
}

static inline double ref_next_float(ref_cursor *cursor) {
  return ref_load(ref_next(cursor), cursor->tensor.dtype);
}

static inline int64_t ref_next_integer(ref_cursor *cursor) {
  return ref_load_integer(ref_next(cursor), cursor->tensor.dtype);
}

static inline bool ref_next_truth(ref_cursor *cursor) { return *ref_next(cursor) != 0; }

#endif
