// The shape of a copy's tiles.
#pragma once

#include "common/memory.cuh"
#include "copy/layout.cuh"

namespace tsv {

struct AxisList {
  int count = 0;
  int axes[TSV_MAX_PLAN_RANK];

  void add(int axis) { axes[count++] = axis; }
  const int *begin() const { return axes; }
  const int *end() const { return axes + count; }
};

// The axes along which one side moves, the innermost first.
AxisList axes_by_stride(const Layout<2> &layout, Role side);

class Box {
public:
  // How the box lies on one side. A run that is too short for vectors has no axes and length 1.
  struct Runs {
    int32_t length = 1;
    AxisList along, across;
  };

  const Layout<2> &layout;
  const AxisList orders[2];
  int64_t extents[TSV_MAX_PLAN_RANK];

  Box(const Layout<2> &layout, int64_t most_bytes);

  Runs runs(Role side) const;

  // Whether every run of every tile begins and ends at a multiple of `bytes`.
  bool is_aligned(Role side, int bytes) const;

  // A side's innermost axis that the box does not cover, or -1.
  int cut(Role side) const { return frontier(side).axis; }

  int64_t stride(int axis, Role side) const { return layout.axes[axis].strides[side]; }
  int64_t step(int axis) const { return extents[axis] - overlaps[axis]; }
  int64_t last_start(int axis) const { return layout.axes[axis].extent - extents[axis]; }
  int64_t tiles(int axis) const { return ceil_div(last_start(axis), step(axis)) + 1; }

private:
  struct Frontier {
    int axis;
    int64_t length; // of the box, up to and with that axis
  };

  int64_t overlaps[TSV_MAX_PLAN_RANK];

  Frontier frontier(Role side) const;
  void choose(int64_t most_elements, bool long_out_runs);
  void grow(int64_t most_elements, bool long_out_runs);
  void overlap_if_ragged();
  void even_out(int axis);
  bool writes_many_part_sectors() const;
};

} // namespace tsv
