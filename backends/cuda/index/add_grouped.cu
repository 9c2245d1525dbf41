// index_add of any size, as a segmented sum over a grouping. A destination with more than 256 terms
// is shared among threads, in the levels of runs.cuh. The first level reads the source, here or in
// add_rows.cu, and leaves the sums of its runs in scratch, with each slice's elements in order.
#include "index/add.cuh"
#include "index/runs.cuh"

namespace tsv {
namespace {

constexpr int kThreads = 128;
constexpr int kTasksPerWarp = 8, kSumsInFlight = 16; // in a later level

// Adds `length` consecutive terms from `first` on, each in a word of its own. It reads the whole
// vectors that hold them.
template <typename S>
__device__ void add_words(const IndexAdd &add, typename S::Sums &sums, const uint4 *vectors,
                          int64_t first, unsigned length) {
  constexpr int kWords = kPerVector<uint32_t>;
  int next = -static_cast<int>(first % kWords);
  vectors += first / kWords;
  in_batches<8>(
      ceil_div(static_cast<int>(length) - next, kWords), [&](int64_t k) { return vectors[k]; },
      [&](uint4 vector) {
        for (const uint32_t word : {vector.x, vector.y, vector.z, vector.w})
          if (static_cast<unsigned>(next++) < length)
            S::add_terms(add, sums, static_cast<typename S::Word>(word));
      });
}

template <typename S, typename Position>
__device__ void add_entries(const IndexAdd &add, GroupedBy grouped_by, typename S::Sums &sums,
                            const Column &at, const Segment &entries, const Position *positions) {
  constexpr size_t kBytes = sizeof(typename S::Word);
  if constexpr (kBytes == sizeof(uint32_t) || kBytes == sizeof(uint16_t))
    if (kBytes == sizeof(uint32_t) ? add.carried && grouped_by != GroupedBy::kOrder
                                   : add.halves && grouped_by == GroupedBy::kBuckets)
      return add_words<S>(add, sums, reinterpret_cast<const uint4 *>(positions), entries.begin,
                          static_cast<unsigned>(entries.length()));
  const int length = static_cast<int>(entries.length());
  const char *column =
      add.source + at[kSource] + (grouped_by == GroupedBy::kBuckets ? add.moved_by : 0);
  if (grouped_by == GroupedBy::kOrder) positions = nullptr;
  for (int entry = kWarp; positions && entry < length; entry += kWarp / 2)
    prefetch(positions + entries.begin + entry);
  const Position first = entries.begin;
  S::add_run(add, sums, column, length,
             [&](int64_t k) -> Position { return positions ? (positions + first)[k] : first + k; });
}

// As many blocks on a multiprocessor as leave a thread the registers that it needs.
template <typename S>
constexpr int kResidentBlocks = sizeof(typename S::Sum) == sizeof(float) &&
                                        sizeof(typename S::Sums) == sizeof(typename S::Word)
                                    ? 8
                                    : 7;

// A thread sums one column of one run into `run_sums`, or finishes one column of one segment. The
// runs take longest, so they are numbered first: the first `run_rows` rows of cells.
template <typename S, typename Position>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    add_first_level(const __grid_constant__ IndexAdd add, const Grouping grouping,
                    const Slabs slabs, int64_t run_rows, typename S::Sums *run_sums) {
  await_previous_kernel();
  const bool usable = add.indices.usable();
  const GroupedBy grouped_by = find_grouped_by(add);
  for (int64_t number = thread_number(); number < slabs.cells; number += thread_count()) {
    const Cell cell = slabs.at(number);
    const Column at = add.columns.at(cell.column);
    const int64_t segment = cell.row - run_rows;
    const bool copies = add.copies && segment >= 0;
    typename S::Word old = {};
    if (copies) old = S::load_old(add, at, segment); // need not wait for the grouping

    Task task = {};
    if (usable)
      task = segment < 0 ? find_run(grouping, 1, cell.row) : find_segment(grouping, 1, segment);
    const Segment &entries = task.entries;
    if (copies && entries.length() == 0) S::store(add, at, segment, old);
    if (!within(entries.length() - 1, kRun)) continue;

    if (task.first && !copies) old = S::load_old(add, at, entries.destination);
    typename S::Sums sums = task.first ? S::widen(old) : S::nothing();
    add_entries<S>(add, grouped_by, sums, at, entries,
                   static_cast<const Position *>(grouping.positions.data));
    if (task.whole)
      S::store(add, at, entries.destination, S::narrow(sums));
    else
      run_sums[cell.row * add.columns.count + cell.column] = sums;
  }
}

// The work of a later level in one row of its cells, if there is any.
__device__ Task find_later_task(const Grouping &grouping, int level, int64_t run_rows,
                                int64_t row) {
  const Task task = row < run_rows ? find_run(grouping, level, row)
                                   : find_segment(grouping, level, row - run_rows);
  return within(task.entries.length() - 1, int64_t{1} << level * kRunBits) ? task : Task{};
}

// Adds one column of the sums that the level below has left for a task, from left to right. Few
// threads get here, so each keeps many loads in flight.
template <typename S>
__device__ typename S::Sums add_sums_below(const IndexAdd &add, int level, const Task &task,
                                           const typename S::Sums *column) {
  const int64_t count = add.indices.count, columns = add.columns.count;
  const int below = level - 1, runs = static_cast<int>(windows(task.entries.length(), below));
  column += (first_row(count, below) + (task.entries.begin >> below * kRunBits)) * columns;
  typename S::Sums sums = column[task.first ? windows(count, below) * columns : 0];
  for (int run = 1 + kSumsInFlight; run < runs; ++run)
    prefetch(column + run * columns);
  in_batches<kSumsInFlight>(
      runs - 1, [&](int64_t run) { return column[(run + 1) * columns]; },
      [&](const typename S::Sums &more) { S::add_sums(sums, more); });
  return sums;
}

// A later level, whose columns are elements. Each of its `rows` is a run or a segment. Most are
// empty, so a warp looks at 8 at once, and then takes 32 columns of each that is not.
template <typename T>
__global__ void __launch_bounds__(kThreads, 6)
    add_later_level(const __grid_constant__ IndexAdd add, const Grouping grouping,
                    const Slabs warps, int level, int64_t run_rows, int64_t rows,
                    typename Share<T, 1>::Sums *run_sums) {
  using S = Share<T, 1>;
  await_previous_kernel();
  if (!add.indices.usable()) return;
  const int lane = threadIdx.x % kWarp;
  for (int64_t warp = thread_number() / kWarp; warp < warps.cells; warp += thread_count() / kWarp) {
    const Cell cell = warps.at(warp);
    const int64_t column = cell.column * kWarp + lane;
    // A warp's rows lie far apart, so that a long segment's runs go to different warps.
    const auto row_of = [&](int k) { return cell.row + k * warps.rows.divisor; };
    const bool has_work = lane < kTasksPerWarp && row_of(lane) < rows &&
                          find_later_task(grouping, level, run_rows, row_of(lane)).entries.length();
    unsigned found = __ballot_sync(kAllLanes, has_work);
    for (; found != 0 && column < add.columns.count; found &= found - 1) {
      const int64_t row = row_of(__ffs(found) - 1);
      const Task task = find_later_task(grouping, level, run_rows, row);
      if (task.entries.length() == 0) continue; // only if the grouping has changed
      const typename S::Sums sums = add_sums_below<S>(add, level, task, run_sums + column);
      if (task.whole)
        S::store(add, add.columns.at(column), task.entries.destination, S::narrow(sums));
      else
        run_sums[(first_row(grouping.count, level) + row) * add.columns.count + column] = sums;
    }
  }
}

template <typename S, typename Position = uint32_t>
tsv_status launch_first_level(const Call &call, const IndexAdd &add, const Grouping &grouping,
                              char *run_sums) {
  const int64_t run_rows = run_rows_of(grouping.count, 1);
  const Slabs slabs(run_rows + grouping.segments(), add.columns.count, add.inner_columns);
  return call.launch(add_first_level<S, Position>,
                     early({ceil_div(slabs.cells, kThreads), kThreads}), add, grouping, slabs,
                     run_rows, reinterpret_cast<typename S::Sums *>(run_sums));
}

} // namespace

size_t run_sum_bytes(const IndexAdd &add) {
  const int64_t count = add.indices.count, rows = first_row(count, highest_level(count) + 1);
  const int widening = add.dtype == TSV_FLOAT16 || add.dtype == TSV_BFLOAT16 ? 2 : 1;
  return static_cast<size_t>(rows * add.columns.count * add.word * widening);
}

tsv_status add_columns(const Call &call, const IndexAdd &add, const Grouping &grouping,
                       char *run_sums) {
  return with_added(add.dtype, [&](auto element) {
    using T = typename decltype(element)::type;
    if (grouping.positions.wide)
      return launch_first_level<Share<T, 1>, uint64_t>(call, add, grouping, run_sums);
    return add.word == kVectorBytes
               ? launch_first_level<Share<T, kPerVector<T>>>(call, add, grouping, run_sums)
               : launch_first_level<Share<T, 1>>(call, add, grouping, run_sums);
  });
}

tsv_status add_run_sums(const Call &call, const IndexAdd &add, const Grouping &grouping,
                        char *run_sums) {
  return with_added(add.dtype, [&](auto element) {
    using T = typename decltype(element)::type;
    for (int level = 2; level <= highest_level(grouping.count) + 1; ++level) {
      const int64_t run_rows = run_rows_of(grouping.count, level);
      const int64_t rows = run_rows + windows(grouping.count, level - 1);
      const int64_t row_warps = ceil_div(add.columns.count, kWarp);
      const Slabs warps(ceil_div(rows, kTasksPerWarp), row_warps, row_warps);
      TSV_TRY(call.launch(add_later_level<T>,
                          early({ceil_div(warps.cells, kThreads / kWarp), kThreads}), add, grouping,
                          warps, level, run_rows, rows,
                          reinterpret_cast<typename Share<T, 1>::Sums *>(run_sums)));
    }
    return TSV_OK;
  });
}

} // namespace tsv
