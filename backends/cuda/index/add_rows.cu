// The first level of index_add (see add_grouped.cu) for rows of floats, at any alignment.
//
// Most destinations have only a few terms, so finding them can take more instructions than adding
// them. This kernel therefore counts in 32 bits, and a thread sums several words of a long row.
#include "index/add.cuh"
#include "index/runs.cuh"

#include <algorithm>

namespace tsv {
namespace {

constexpr int kThreads = 128;

// How threads divide the work. A slice consists of one or more lines, each of `row_words` words. A
// line is cut into P parts of `columns` words, of which the last part may be short.
//
// Each line has a table of threads, `rows` by `columns`. The first `run_rows` rows are slots for
// the runs of long segments, and each later row is a segment. A thread sums the word in its column
// of every part.
struct Table {
  Divider columns, blocks;
  uint32_t run_rows, rows;
  uint32_t row_words, part_bytes;
  uint32_t slice_strides[3];
};

// Some entries of one destination, which are none unless they lie in bounds.
struct Entries {
  uint32_t begin, length, destination;
  bool first; // whether the destination has none before them
};

__device__ Entries entries_of_segment(const Grouping &grouping, uint32_t segment) {
  const uint32_t *starts = static_cast<const uint32_t *>(grouping.starts.data) + segment;
  const uint32_t begin = starts[0], end = starts[1];
  const uint32_t destination =
      grouping.dense ? segment : static_cast<const uint32_t *>(grouping.keys.data)[segment];
  const bool valid = begin < end && end <= static_cast<uint32_t>(grouping.count) &&
                     destination < static_cast<uint32_t>(grouping.size);
  return {begin, valid ? end - begin : 0, destination, true};
}

__device__ Entries entries_of_run(const Grouping &grouping, uint32_t row) {
  const Task run = find_run(grouping, 1, row);
  return {static_cast<uint32_t>(run.entries.begin), static_cast<uint32_t>(run.entries.length()),
          static_cast<uint32_t>(run.entries.destination), run.first};
}

// A thread's share of a row: the word in its column from each of P parts.
template <typename S, int P>
struct RowShare {
  using Word = typename S::Word;
  static constexpr int kRegisters = P * ceil_div(sizeof(Word), sizeof(uint32_t)); // for one term
  static constexpr int kInFlight = kRegisters > 4 ? 4 : 8;
  // As many as leave a thread the registers that it needs.
  static constexpr int kResidentBlocks = kRegisters == 1 ? 12 : kRegisters == 2 ? 10 : 7;

  struct Terms {
    Word parts[P];
  };

  uint32_t part_bytes;
  // The bytes to the column's word in the last part. If there is none this is 0, so that loads
  // repeat the first word, and stores skip it.
  uint32_t to_last;

  __device__ bool has(int p) const { return p == 0 || p < P - 1 || to_last > 0; }
  __device__ uint64_t offset(int p) const {
    return p > 0 && p == P - 1 ? to_last : uint64_t{part_bytes} * p;
  }

  __device__ Terms load(const char *from) const {
    Terms terms;
#pragma unroll
    for (int p = 0; p < P; ++p)
      terms.parts[p] = S::load(from + offset(p));
    return terms;
  }

  // Adds the entries' terms in order. Entry i reads slice list[i] of the source, or slice i if
  // `list` is null.
  __device__ void add_run(const IndexAdd &add, typename S::Sums (&sums)[P], const char *column,
                          uint32_t stride, const uint32_t *list, const Entries &entries) const {
    const uint32_t last = static_cast<uint32_t>(add.indices.count) - 1;
    uint32_t positions[kInFlight];
    const auto look_up = [&](uint32_t first, int left) {
      const uint32_t *next = list + first;
#pragma unroll
      for (int k = 0; k < kInFlight; ++k)
        positions[k] = list && k < left ? __ldg(next + k) : first + k;
    };
    uint32_t first = entries.begin;
    look_up(first, entries.length);
#pragma unroll 1
    for (int left = entries.length; left > 0; left -= kInFlight) {
      Terms terms[kInFlight] = {};
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        const char *from = column + uint64_t{min(positions[k], last)} * stride;
#pragma unroll
        for (int p = 0; p < P; ++p)
          if (k < left) terms[k].parts[p] = __ldg(reinterpret_cast<const Word *>(from + offset(p)));
      }
      look_up(first += kInFlight, left - kInFlight); // while those are on their way
#pragma unroll
      for (int k = 0; k < kInFlight && k < left; ++k)
#pragma unroll
        for (int p = 0; p < P; ++p)
          S::add_terms(add, sums[p], terms[k].parts[p]);
    }
  }
};

template <typename S, int P>
__global__ void __launch_bounds__(kThreads, RowShare<S, P>::kResidentBlocks)
    add_row_words(const __grid_constant__ IndexAdd add, const __grid_constant__ Grouping grouping,
                  const __grid_constant__ Walk<3> lines, const Table table,
                  typename S::Sums *run_sums) {
  using Word = typename S::Word;
  await_previous_kernel();
  const bool usable = add.indices.usable();
  const GroupedBy grouped_by = find_grouped_by(add);
  const uint32_t line = table.blocks.narrow(blockIdx.x), columns = table.columns.divisor;
  const uint32_t block = blockIdx.x - line * static_cast<uint32_t>(table.blocks.divisor);
  const uint32_t cell = block * kThreads + threadIdx.x, row = table.columns.narrow(cell);
  if (row >= table.rows) return;
  const uint32_t column = cell - row * columns, segment = row - table.run_rows;
  const bool has_last = column + (P - 1) * columns < table.row_words;
  const RowShare<S, P> share = {table.part_bytes, has_last ? (P - 1) * table.part_bytes : 0};
  const Column at = lines.at(line);
  const auto offset = [&](int operand, uint32_t slice) {
    return at[operand] + column * sizeof(Word) + uint64_t{slice} * table.slice_strides[operand];
  };

  const bool is_run = row < table.run_rows, copies = add.copies && !is_run;
  typename RowShare<S, P>::Terms terms = {};
  // `copies` implies a dense grouping, where a segment's number is its destination. So this load
  // can start before the entries are read.
  if (copies && add.x) terms = share.load(add.x + offset(kOld, segment));
  Entries entries = {0, 0, segment, true};
  if (usable)
    entries = is_run ? entries_of_run(grouping, row) : entries_of_segment(grouping, segment);
  if (entries.length > kRun || (entries.length == 0 && !copies)) return;
  char *out = is_run ? reinterpret_cast<char *>(run_sums + column +
                                                (row * lines.count + line) * table.row_words)
                     : add.out + offset(kNew, entries.destination);
  hide_value(out); // or the compiler would keep all that it is made from

  if (entries.length > 0) {
    if (entries.first && !copies && add.x)
      terms = share.load(add.x + offset(kOld, entries.destination));
    typename S::Sums sums[P];
#pragma unroll
    for (int p = 0; p < P; ++p)
      sums[p] = entries.first ? S::widen(terms.parts[p]) : S::nothing();
    const char *source =
        add.source + offset(kSource, 0) + (grouped_by == GroupedBy::kBuckets ? add.moved_by : 0);
    hide_value(source);
    const void *positions = grouped_by == GroupedBy::kOrder ? nullptr : grouping.positions.data;
    share.add_run(add, sums, source, table.slice_strides[kSource],
                  static_cast<const uint32_t *>(positions), entries);
#pragma unroll
    for (int p = 0; p < P; ++p) {
      if (is_run && share.has(p)) reinterpret_cast<typename S::Sums *>(out)[p * columns] = sums[p];
      terms.parts[p] = S::narrow(sums[p]);
    }
  }
#pragma unroll
  for (int p = 0; p < P; ++p)
    if (!is_run && share.has(p)) *reinterpret_cast<Word *>(out + share.offset(p)) = terms.parts[p];
}

struct Rows {
  Walk<3> lines;
  int word, words, most_parts;
};

// The most parts to cut a row into. They give a thread 8 bytes, or more while the row keeps 4
// threads. With 8 or more terms to a destination, a thread takes at most 16 bytes, so that more
// terms are in flight.
int most_parts(const Grouping &grouping, int word, int words) {
  const int parts = words == 1 ? 1 : std::max({words / 4, 8 / word, 1});
  return grouping.count / 8 >= grouping.size ? std::min(parts, kVectorBytes / word) : parts;
}

// Finds the kernel for the rows' word, of V elements, and the most parts that they can have.
template <typename T, int V = kPerVector<T>, int P = std::min(8, 32 / int(V * sizeof(T)))>
tsv_status launch(const Call &call, const IndexAdd &add, const Grouping &grouping, const Rows &rows,
                  char *run_sums) {
  using S = Share<T, V>;
  if constexpr (V > 1)
    if (rows.word < static_cast<int>(V * sizeof(T)))
      return launch<T, V / 2>(call, add, grouping, rows, run_sums);
  const int columns = ceil_div(rows.words, P);
  // Only the last part may be short. A row has 4 bytes or more, so words of 2 always make two
  // parts.
  if constexpr (P * V * sizeof(T) > 4 && P > 1)
    if (rows.most_parts < P || (P - 1) * columns > rows.words)
      return launch<T, V, P / 2>(call, add, grouping, rows, run_sums);
  Table table = {};
  table.run_rows = run_rows_of(grouping.count, 1);
  table.rows = table.run_rows + grouping.segments();
  table.columns = Divider(columns);
  table.blocks = Divider(ceil_div(int64_t{table.rows} * columns, kThreads));
  table.row_words = rows.words;
  table.part_bytes = columns * rows.word;
  std::copy_n(add.slice_strides.of, 3, table.slice_strides);
  return call.launch(add_row_words<S, P>,
                     early({table.blocks.divisor * rows.lines.count, kThreads}), add, grouping,
                     rows.lines, table, reinterpret_cast<typename S::Sums *>(run_sums));
}

} // namespace

bool suits_rows(const IndexAdd &add, const Slices<3> &slices, const Grouping &grouping) {
  if (!is_float(add.dtype) || grouping.keys.wide || add.carried) return false;
  // For rows of two bytes the grouping may hold values in place of positions (add.halves), which
  // this kernel cannot read. Lines that interleave in memory are faster in add_columns.
  if (add.row_bytes < 4 || add.inner_columns * add.word > add.row_bytes) return false;
  for (int64_t bytes : {add.row_bytes, add.slice_strides[kOld], add.slice_strides[kSource],
                        add.slice_strides[kNew]})
    if (bytes < 0 || bytes > INT32_MAX) return false;
  const int64_t rows = run_rows_of(grouping.count, 1) + grouping.segments();
  const int64_t words = rows * (add.row_bytes / slices.widest_word()), lines = slices.lines().count;
  return (lines == 1 || words >= kThreads) && words <= INT32_MAX - kThreads &&
         ceil_div(words, kThreads) <= INT32_MAX / lines;
}

tsv_status add_rows(const Call &call, const IndexAdd &add, const Slices<3> &slices,
                    const Grouping &grouping, char *run_sums) {
  const int word = slices.widest_word(), words = static_cast<int>(add.row_bytes / word);
  const Rows rows = {slices.lines(), word, words, most_parts(grouping, word, words)};
  return with_float(add.dtype, [&](auto element) {
    return launch<typename decltype(element)::type>(call, add, grouping, rows, run_sums);
  });
}

} // namespace tsv
