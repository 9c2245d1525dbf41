#include "outside.h"

#include "arena.h"
#include "report.h"

#include <stdlib.h>

static const int64_t stretched_bytes = 9LL << 30;

static DLTensor allocations[6];

static struct stretching {
  bool wanted;
  tensor *chosen;
  DLTensor in_arena;
  int64_t strides[REF_MAX_RANK];
} stretching;

const DLTensor *allocate_outside(tsv_dtype dtype, ref_shape shape) {
  DLTensor *t = allocations;
  while (t->data)
    t++;
  if (tsv_tensor_alloc(arena.device, dtype, shape.rank, shape.extents, t) != TSV_OK)
    skip("%s", tsv_last_error());
  return t;
}

void free_outside(void) {
  for (DLTensor *t = allocations; t < allocations + LENGTH(allocations) && t->data; t++)
    tsv_tensor_free(t);
  stretching = (struct stretching){0};
}

void stretch_a_tensor(void) { stretching.wanted = true; }

/* -1 if no stride is above 1: stretching a unit stride could change a softmax's bits. */
static int outermost_axis(const tensor *t) {
  int outermost = -1;
  int64_t longest = 1;
  for (int axis = 0; axis < t->live.ndim; axis++) {
    if (t->live.shape[axis] <= 1 || llabs(t->strides[axis]) <= longest) continue;
    outermost = axis;
    longest = llabs(t->strides[axis]);
  }
  return outermost;
}

static bool can_stretch(const tensor *t) {
  for (const tensor *other = tensors; other < tensors + tensor_count; other++)
    if (other != t && other->begin < t->end && t->begin < other->end) return false;
  return count_of(t) > 0 && !(t->layout & (REPEATED | REVERSED | ON_HOST)) &&
         outermost_axis(t) >= 0;
}

static void stretch(tensor *t) {
  int axis = outermost_axis(t);
  int64_t gap = stretched_bytes / ref_width(t->initial.dtype) / (t->live.shape[axis] - 1);
  stretching.chosen = t;
  stretching.in_arena = t->live;
  memcpy(stretching.strides, t->strides, sizeof t->strides);
  stretching.strides[axis] += gap / 256 * 256;
  t->live.data = allocate_outside(TSV_UINT8, SHAPE(stretched_bytes + t->end - t->begin))->data;
  t->live.byte_offset = 0;
  t->live.strides = stretching.strides;
  note("the library gets %s with stride %lld on axis %d", t->name,
       (long long)stretching.strides[axis], axis);
}

static void copy(const DLTensor *from, const DLTensor *to) {
  if (tsv_copy(NULL, from, to) != TSV_OK) fail("%s", tsv_last_error());
}

void load_stretched(void) {
  for (int tries = 0; tries < 100 && stretching.wanted && !stretching.chosen; tries++) {
    tensor *t = &tensors[below(tensor_count)];
    if (can_stretch(t)) stretch(t);
  }
  if (stretching.chosen) copy(&stretching.in_arena, live(stretching.chosen));
}

void store_stretched(void) {
  if (stretching.chosen) copy(live(stretching.chosen), &stretching.in_arena);
}
