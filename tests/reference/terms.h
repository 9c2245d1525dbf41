/* What the reductions by index share: tensors as lines along the axis, and groups of terms. */
#ifndef REFERENCE_TERMS_H
#define REFERENCE_TERMS_H

#include "reference.h"

enum { REF_PADDING = -1, REF_BAD = -2 };

/* The slice that each of `count` indices names, or one of those two. With no index, its own number.
 * For `free`, as are the other arrays here. */
int64_t *ref_slices(const ref_tensor *index, int64_t count, int64_t size, tsv_negative negative);

/* A float, or an integer with the value that its type gives it. */
typedef union ref_cell {
  double real;
  int64_t whole;
} ref_cell;

/* The elements of `tensor`, broadcast to `shape`, with `axis` fastest. With no tensor, real ones.
 */
ref_cell *ref_lines(const ref_tensor *tensor, const ref_shape *shape, int axis);

/* The product in the type in which `dtype` adds. */
ref_cell ref_multiply(ref_cell a, ref_cell b, tsv_dtype dtype);

/* The positions whose `group` is a slice, ordered by that and then by position. */
typedef struct ref_groups {
  int64_t count, *positions;
  const int64_t *group;
} ref_groups;

ref_groups ref_group(const int64_t *group, int64_t count);

/* Where the group that starts at `begin` among the positions ends. */
int64_t ref_group_end(const ref_groups *groups, int64_t begin);

/* A 1-D tensor, of the type in which `dtype` computes, of line[positions[k]] for k below `count`.
 */
ref_tensor ref_members(const ref_cell *line, const int64_t *positions, int64_t count,
                       tsv_dtype dtype);

#endif
