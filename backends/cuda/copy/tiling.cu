// Chooses a tile for a layout, and works out where its elements lie.
#include "copy/tiles.cuh"

#include <numeric>

namespace tsv {
namespace {

constexpr int kMostTileBytes = 36 << 10;
constexpr int kLeastTileBytes = 4 << 10;
constexpr int kLeastTiledCount = 1 << 15; // below it, the launch takes longer than any copy
constexpr int kLeastDirectRunBytes = 256;
constexpr int kLeastVectorRunBytes = 48;
constexpr int kSectorBytes = 32;
constexpr int kLineBytes = kLanesPerLine * kVectorBytes;

// The axes along which one side moves, the innermost first.
struct Order {
  int count = 0;
  int axes[TSV_MAX_PLAN_RANK];

  Order(const Layout<2> &layout, Role side) {
    for (int axis = layout.rank - 1; axis >= 0; --axis)
      if (layout.axes[axis].strides[side] != 0) axes[count++] = axis;
    std::sort(axes, axes + count, [&](int a, int b) {
      return std::abs(layout.axes[a].strides[side]) < std::abs(layout.axes[b].strides[side]);
    });
  }

  const int *begin() const { return axes; }
  const int *end() const { return axes + count; }
};

class Planner {
public:
  Planner(const Layout<2> &layout, int64_t tile_bytes)
      : layout(layout), orders{Order(layout, kOut), Order(layout, kSource)} {
    std::fill_n(box, layout.rank, 1);
    grow_box(tile_bytes / layout.width);
    for (int axis = 0; axis < layout.rank; ++axis)
      even_out(axis);
  }

  Tiling plan() {
    Tiling tiling;
    plan_load(tiling);
    plan_store(tiling);
    plan_grid(tiling);
    return tiling;
  }

private:
  const Layout<2> &layout;
  const Order orders[2];
  int64_t box[TSV_MAX_PLAN_RANK];
  int64_t shared_strides[TSV_MAX_PLAN_RANK] = {}; // in bytes

  int64_t extent(int axis) const { return layout.axes[axis].extent; }
  int64_t stride(int axis, Role side) const { return layout.axes[axis].strides[side]; }

  // A side's first axis that the box does not cover, and the box's size up to there.
  struct Frontier {
    int axis;
    int64_t length;
  };

  Frontier frontier(Role side) const {
    int64_t length = 1;
    for (int axis : orders[side]) {
      length *= box[axis];
      if (box[axis] < extent(axis)) return {axis, length};
    }
    return {-1, INT64_MAX};
  }

  // Doubles the side with the shorter run, and takes in a whole axis once that is near.
  void grow_box(int64_t most_elements) {
    for (int64_t elements = 1;;) {
      const Frontier out = frontier(kOut), source = frontier(kSource);
      const int axis = out.length <= source.length ? out.axis : source.axis;
      if (axis < 0) return;
      const int64_t across = elements / box[axis];
      const bool whole = extent(axis) < 4 * box[axis] && across * extent(axis) <= most_elements;
      const int64_t grown = whole ? extent(axis) : 2 * box[axis];
      if (across * grown > most_elements) return;
      box[axis] = grown;
      elements = across * grown;
    }
  }

  // Shrinks the box so that the last tile overlaps little, but keeps the cuts between sectors.
  void even_out(int axis) {
    const int64_t grain = kSectorBytes / std::gcd(least_stride(axis) * layout.width, kSectorBytes);
    const int64_t even = ceil_div(extent(axis), ceil_div(extent(axis), box[axis]));
    box[axis] = std::min(box[axis], ceil_div(even, grain) * grain);
  }

  int64_t least_stride(int axis) const {
    const int64_t source = std::abs(stride(axis, kSource));
    return source == 0 ? stride(axis, kOut) : std::min(source, stride(axis, kOut));
  }

  // A run takes in the axes whose strides are below its length.
  int32_t run_length(Role side) const {
    int64_t length = 1;
    for (int axis : orders[side]) {
      if (stride(axis, side) != length) break;
      length *= box[axis];
    }
    return length * layout.width < kLeastVectorRunBytes ? 1 : static_cast<int32_t>(length);
  }

  // Calls along(axis) for the axes of a side's run, and returns the others that the box spans.
  template <typename F>
  uint64_t split_off_run(Role side, int32_t run, F along) const {
    uint64_t rows = 0;
    int64_t length = 1;
    for (int axis : orders[side]) {
      if (length < run)
        along(axis), length *= box[axis];
      else if (box[axis] > 1)
        rows |= uint64_t{1} << axis;
    }
    return rows;
  }

  // Whether every run of every tile is made of whole vectors.
  bool is_aligned(Role side, int32_t run, uint64_t rows) const {
    int64_t bits = run;
    for (int axis = 0; axis < layout.rank; ++axis) {
      if (rows >> axis & 1) bits |= stride(axis, side);
      if (box[axis] < extent(axis)) bits |= (box[axis] | extent(axis)) * stride(axis, side);
    }
    return (bits * layout.width | layout.operands[side].bits()) % kVectorBytes == 0;
  }

  void plan_load(Tiling &tiling) {
    const int32_t run = tiling.load.run = run_length(kSource);
    const uint64_t rows = split_off_run(kSource, run, [&](int axis) {
      shared_strides[axis] = stride(axis, kSource) * layout.width;
    });
    // The vectors that hold a run's ends must hold nothing of the next one.
    const bool ragged = run > 1 && !is_aligned(kSource, run, rows);
    int64_t bytes = run * layout.width + (ragged ? kVectorBytes - layout.width : 0);
    tiling.vectors_per_load_row = Divider(ceil_div(bytes, kVectorBytes));
    for (int axis : orders[kSource]) {
      if (!(rows >> axis & 1)) continue;
      if (ragged) bytes += (stride(axis, kSource) * layout.width - bytes) & (kVectorBytes - 1);
      shared_strides[axis] = bytes;
      tiling.load.rows.add_outer(box[axis], {{stride(axis, kSource), bytes}});
      bytes *= box[axis];
    }
    tiling.shared_bytes = static_cast<uint32_t>(ceil_div(bytes, kLineBytes) * kLineBytes);
  }

  void plan_store(Tiling &tiling) const {
    const int32_t run = tiling.store.run = run_length(kOut);
    uint64_t rows = split_off_run(kOut, run, [&](int axis) {
      tiling.along_store_run.add_outer(box[axis], {{shared_strides[axis]}});
    });
    const int per_vector = kVectorBytes / layout.width;
    const int most_loose = run % per_vector == 0 ? per_vector : 2 * per_vector;
    tiling.store_edge_shift = run == 1                      ? 0
                              : is_aligned(kOut, run, rows) ? -1
                                                            : __builtin_ctz(most_loose);
    for (Role side : {run == 1 ? kOut : kSource, kOut}) {
      for (int axis : orders[side])
        if (rows >> axis & 1) {
          tiling.store.rows.add_outer(box[axis], {{stride(axis, kOut), shared_strides[axis]}});
          rows ^= uint64_t{1} << axis;
        }
    }
    const uint32_t lines = run == 1 ? 0 : ceil_div(run / per_vector, kLanesPerLine);
    tiling.store_rows = Divider(tiling.store.rows.count);
    tiling.store_vectors = tiling.store.rows.count * lines * kLanesPerLine;
    plan_swizzle(tiling, run == 1 ? 1 : per_vector);
  }

  // Lanes that read 2^n times an odd number of vectors apart differ in bits n to n + 2 of the
  // vector's number. Those of them that do not choose the bank are folded into the three that do.
  void plan_swizzle(Tiling &tiling, int64_t elements_per_lane) const {
    int64_t lane_bytes = 0;
    for (int axis : orders[kOut]) {
      lane_bytes = shared_strides[axis] * elements_per_lane;
      if (box[axis] > elements_per_lane) break;
      elements_per_lane = ceil_div(elements_per_lane, box[axis]);
    }
    const int n = lane_bytes % kVectorBytes || !lane_bytes ? 0 : __builtin_ctzll(lane_bytes) - 4;
    tiling.swizzle_shift = std::max(n, 3);
    tiling.swizzle_mask = ((1 << std::min(n, 3)) - 1) * kVectorBytes;
  }

  // Blocks that run together should touch neighbouring memory, on either side.
  void plan_grid(Tiling &tiling) const {
    int64_t unbroken_strides[TSV_MAX_PLAN_RANK] = {}, length = 1;
    for (int axis : orders[kSource]) {
      if (stride(axis, kSource) != length) break;
      unbroken_strides[axis] = length;
      length *= extent(axis);
    }
    Order order = orders[kOut];
    const int first = frontier(kOut).axis, second = frontier(kSource).axis;
    for (int axis : {second, first}) {
      int *found = std::find(order.axes, order.axes + order.count, axis);
      if (axis >= 0) std::rotate(order.axes, found, found + 1);
    }
    TileGrid &grid = tiling.grid;
    grid.rank = grid.slack = 0;
    tiling.tiles = 1;
    for (int axis : order) {
      if (box[axis] == extent(axis)) continue;
      const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
      const TileGrid::Axis &added =
          grid.axes[grid.rank++] = {Divider(ceil_div(extent(axis), box[axis])),
                                    narrow(box[axis]),
                                    narrow(extent(axis) - box[axis]),
                                    {narrow(stride(axis, kOut)), narrow(stride(axis, kSource))},
                                    narrow(unbroken_strides[axis])};
      grid.slack += added.last_start * added.unbroken_stride;
      tiling.tiles *= narrow(added.tiles.divisor);
    }
  }
};

} // namespace

bool suits_tiles(const Layout<2> &layout) {
  if (layout.count() < kLeastTiledCount || !layout.elements_are_aligned()) return false;
  const Order source(layout, kSource);
  if (source.count == 0 || Order(layout, kOut).count < layout.rank) return false;
  const bool shares_inner =
      source.axes[0] == layout.rank - 1 || layout.inner().strides[kSource] == 0;
  if (shares_inner && layout.inner().extent * layout.width >= kLeastDirectRunBytes) return false;
  const bool same_order = std::is_sorted(source.begin(), source.end(), std::greater<>());
  return !same_order || layout.width < 4;
}

Tiling plan_tiles(const Layout<2> &layout, const Device &device) {
  const int64_t share = layout.count() * layout.width / (4 * device.multiprocessors);
  return Planner(layout, std::clamp<int64_t>(share, kLeastTileBytes, kMostTileBytes)).plan();
}

} // namespace tsv
