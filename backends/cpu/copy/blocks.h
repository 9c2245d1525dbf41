/* Cutting a plan into blocks: rectangles of its last two axes, numbered in row-major order. */
#ifndef TSV_CPU_BLOCKS_H
#define TSV_CPU_BLOCKS_H

#include "common/walk.h"
#include "copy/patch.h"

enum { BLOCK_OPERANDS = 4 };

typedef struct blocks {
  walk outer;
  extent plane; /* the last two axes */
  extent most;  /* of one block */
  int64_t down, across, count;
  int64_t row_stride[BLOCK_OPERANDS], column_stride[BLOCK_OPERANDS];
} blocks;

typedef struct block {
  cursor outer;
  int64_t row, column;
  int64_t left; /* blocks after this one */
  extent size;
} block;

/* Blocks of at most `limit` elements and `column_limit` columns. If those two are equal, the blocks
 * keep the elements in order. */
ALWAYS_INLINE void cut_blocks(blocks *grid, int rank, const int64_t *shape, int operands,
                              const int64_t *const strides[], int64_t limit, int64_t column_limit) {
  grid->outer = walk_axes(shape, 0, rank > 2 ? rank - 2 : 0, operands, strides);
  const extent plane = {rank > 1 ? shape[rank - 2] : 1, shape[rank - 1]};
  grid->plane = grid->most = plane;
  grid->down = grid->across = 1;
  if (plane.rows * plane.columns > column_limit) {
    grid->most.columns = min64(plane.columns, column_limit);
    grid->most.rows = min64(plane.rows, limit / grid->most.columns);
    grid->down = ceil_div(plane.rows, grid->most.rows);
    grid->across = ceil_div(plane.columns, grid->most.columns);
  }
  grid->count = grid->outer.count * grid->down * grid->across;
  for (int k = 0; k < operands; k++) {
    grid->row_stride[k] = rank > 1 ? grid->outer.strides[k][rank - 2] : 0;
    grid->column_stride[k] = grid->outer.strides[k][rank - 1];
  }
}

static inline int64_t total_elements(const blocks *grid) {
  return grid->outer.count * area(grid->plane);
}

ALWAYS_INLINE void block_clip(block *here, const blocks *grid) {
  here->size = (extent){min64(grid->most.rows, grid->plane.rows - here->row),
                        min64(grid->most.columns, grid->plane.columns - here->column)};
}

/* To the first of the blocks [number, end), of which there is at least one. */
ALWAYS_INLINE void block_seek(block *here, const blocks *grid, int operands, int64_t number,
                              int64_t end) {
  here->left = end - number - 1;
  here->row = here->column = 0;
  if (number) {
    here->column = number % grid->across * grid->most.columns;
    number /= grid->across;
    here->row = number % grid->down * grid->most.rows;
    number /= grid->down;
  }
  cursor_seek(&here->outer, &grid->outer, operands, number);
  block_clip(here, grid);
}

/* Returns false after the last of them. */
ALWAYS_INLINE bool block_next(block *here, const blocks *grid, int operands) {
  if (here->left-- == 0) return false;
  if ((here->column += grid->most.columns) >= grid->plane.columns) {
    here->column = 0;
    if ((here->row += grid->most.rows) >= grid->plane.rows) {
      here->row = 0;
      cursor_next(&here->outer, &grid->outer, operands);
    }
  }
  block_clip(here, grid);
  return true;
}

/* Of the block's first element in operand `k`, in elements. */
ALWAYS_INLINE int64_t block_offset(const block *here, const blocks *grid, int k) {
  return here->outer.offset[k] + here->row * grid->row_stride[k] +
         here->column * grid->column_stride[k];
}

ALWAYS_INLINE patch block_patch(const block *here, const blocks *grid, int k,
                                const tsv_operand *operand, int width) {
  return (patch){required_address(operand) + block_offset(here, grid, k) * width,
                 grid->row_stride[k] * width, grid->column_stride[k] * width};
}

#endif
