/* The tensors of a case: where they lie, and how the reference and the library see them.
 *
 * A case makes its inputs, then its outputs, and sets its inputs' values before it first calls
 * `expected`. Every byte starts out random. Wherever a tensor is optional, so it is here. */
#ifndef CHECK_TENSOR_H
#define CHECK_TENSOR_H

#include "random.h"
#include "reference/reference.h"

/* The ways in which a layout differs from a dense, aligned, row-major one. */
enum layout {
  DENSE = 0,
  SHIFTED = 1 << 0,  /* aligned only to its element */
  PADDED = 1 << 1,   /* gaps after the rows or planes */
  STEPPED = 1 << 2,  /* gaps after the elements */
  PERMUTED = 1 << 3, /* the axes in another order */
  ALIKE = 1 << 4,    /* in another order that is the same throughout the case */
  REVERSED = 1 << 5, /* some negative strides */
  REPEATED = 1 << 6, /* some zero strides, or now and then overlapping windows */
  ON_HOST = 1 << 7,  /* in host memory, whatever the device */
  BARELY_16 = 1 << 8 /* aligned to 16 bytes and no more */
};

typedef enum tensor_role {
  INPUT,    /* must stay as it is */
  OUTPUT,   /* must become what the reference says */
  OBSERVED, /* an output that the case examines itself; the same on every run */
  OPAQUE    /* a scan or a plan: may hold anything */
} tensor_role;

typedef struct tensor {
  const char *name;
  tensor_role role;
  unsigned layout;
  bool is_scalar;     /* lies in `scalar`, outside the arena */
  int64_t begin, end; /* the bytes of the arena that it spans */
  ref_tensor initial;
  ref_result expected;
  DLTensor live;
  int64_t strides[REF_MAX_RANK];
  _Alignas(16) char scalar[16];
} tensor;

extern tensor tensors[];
extern int tensor_count;

/* Forgets all tensors, and draws how odd the next case's layouts are. */
void reset_tensors(void);

/* For a regime that only dense, row-major tensors reach. */
void keep_dense(bool shifted);

/* A layout that is as odd as the case's others. */
unsigned input_layout(void);
unsigned output_layout(void);

tensor *tensor_as(const char *name, tsv_dtype dtype, ref_shape shape, unsigned layout);
tensor *input(const char *name, tsv_dtype dtype, ref_shape shape);

/* A tensor that overlaps neither itself nor another. */
tensor *apart(const char *name, tsv_dtype dtype, ref_shape shape);

/* A case's first output sometimes lies across its inputs. */
tensor *output(const char *name, tsv_dtype dtype, ref_shape shape);

/* Sometimes the very same view as `x`, if that can be the output. */
tensor *output_or(const tensor *x, const char *name, tsv_dtype dtype, ref_shape shape);

/* A view of `base`'s memory, from `offset` elements past its first. */
tensor *view_of(const tensor *base, const char *name, ref_shape shape, const int64_t *strides,
                int64_t offset);

/* A host scalar of zero. */
tensor *scalar(const char *name, tsv_dtype dtype);

/* Has the reference see another view, whose first element is `offset` bytes into the arena. */
void move_tensor(tensor *t, tsv_dtype dtype, ref_shape shape, const int64_t *strides,
                 int64_t offset);

/* The tensor in another image of the arena. */
ref_tensor in_image(const tensor *t, char *image);

/* Starts the expected image as a copy of the initial one, unless that has been done. */
void seal_inputs(void);

/* For the reference to write to. */
ref_result *expected(tensor *t);

static inline const ref_tensor *initial(const tensor *t) { return t ? &t->initial : NULL; }
static inline const DLTensor *live(const tensor *t) { return t ? &t->live : NULL; }
static inline int64_t count_of(const tensor *t) { return ref_count(&t->initial.shape); }
static inline ref_cursor walk(const tensor *t) { return ref_walk(&t->initial, &t->initial.shape); }

#endif
