/* Where a softmax's axis has unit stride, each call is made again for one of its rows, copied to
 * another alignment, and must give that row the same bits. */
#ifndef CHECK_LONE_ROW_H
#define CHECK_LONE_ROW_H

#include "case.h"

typedef struct lone_row {
  bool wanted;
  ref_shape rows; /* the shape without the axis */
  int axis;
  int64_t number;
  const tensor *batch[3], *alone[3]; /* the outputs */
  int outputs;
} lone_row;

/* `along` lists the operands that run along the axis, or NULL. */
lone_row choose_row(const problem *p, const tensor *const along[4]);

/* The row's part of an input that broadcasts to `shape`; the whole input if no row is wanted. */
const DLTensor *lone_input(const lone_row *row, const tensor *t, const ref_shape *shape);

/* Room for the row's part of an output. */
const DLTensor *lone_output(lone_row *row, const tensor *t);

/* After the runs. */
void compare_lone_row(const lone_row *row);

#endif
