// map_terms with no summed axis: a gather with arithmetic.
#include "common/regime.cuh"
#include "kernels.cuh"
#include "reduce/formulas.cuh"

namespace tsv {
namespace {

using namespace terms;

constexpr int kThreads = 128;

template <typename F>
constexpr int kTermsAtOnce = sizeof(typename F::Raw) <= 32 ? 4 : 2;

// A thread owns one column of a few terms, to keep several loads in flight. The terms
// lie the slabs' number of rows apart, so that neighbouring threads have neighbouring ones.
template <typename F>
__global__ void __launch_bounds__(kThreads, 6)
    map_columns(const __grid_constant__ Terms terms, const Slabs slabs) {
  using Real = typename F::Real;
  using Index = typename F::Index;
  constexpr int kCount = kTermsAtOnce<F>;
  const IndexReader a(terms.a_index), other(terms.other_index);
  const Real padding = terms.formula == TSV_FORMULA_LOG_SOFTMAX ? -kInfinity<Real> : 0;
  for (int64_t number = thread_number(); number < slabs.cells; number += thread_count()) {
    const Cell cell = slabs.at(number);
    Index positions[kCount];
#pragma unroll
    for (int k = 0; k < kCount; ++k) { // past the last term, it writes its first again
      const int64_t position = cell.row + k * slabs.rows.divisor;
      positions[k] = static_cast<Index>(position < terms.count ? position : cell.row);
    }
    Rows<Index> rows[kCount];
    locate_terms(a, other, positions, cell.column == 0, rows);
    const Column column = terms.column(cell.column);
    typename F::Raw raws[kCount] = {};
#pragma unroll
    for (int k = 0; k < kCount; ++k)
      if (rows[k].a >= 0) raws[k] = F::load(terms, column, rows[k]);
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const Real no_value = rows[k].a == kNowhere ? padding : kUnknown<Real>;
      store(terms.of[kOut], terms.at(kOut, column, positions[k]),
            rows[k].a >= 0 ? F::value(terms, raws[k], positions[k])
                           : repeat<Real, F::kWidth>(no_value));
    }
  }
}

template <typename F>
tsv_status launch_map(const Call &call, const Terms &terms) {
  const Slabs slabs(ceil_div(terms.count, kTermsAtOnce<F>), terms.columns.count,
                    inner_columns(terms, kOut));
  return call.launch(map_columns<F>, {ceil_div(slabs.cells, kThreads), kThreads}, terms, slabs);
}

template <typename T, int V>
tsv_status map_formula(const Call &call, Terms &terms, const tsv_terms_plan &plan) {
  cut_columns(terms, plan, plan.rank, V);
  note_regime("terms mapped in vectors", V > 1);
  note_regime("terms mapped as single elements", V == 1);
  if constexpr (!std::is_same_v<T, Integer>) {
    if (plan.formula == TSV_FORMULA_WINNER) return launch_map<Winner<T, V>>(call, terms);
    if (plan.formula == TSV_FORMULA_SHARE) return launch_map<Share<T, V>>(call, terms);
    if (plan.formula != TSV_FORMULA_PRODUCT) return launch_map<Softmax<T, V>>(call, terms);
  }
  return launch_map<Product<T, V, Any<T, V>>>(call, terms);
}

} // namespace

tsv_status map_terms(const Call &call, const tsv_terms_plan &plan) {
  Terms terms = describe(call, plan);
  if (plan.summed > 0) return map_summed(call, terms, plan);
  return with_term_type(plan.dtype, [&](auto element) {
    using T = typename decltype(element)::type;
    if constexpr (sizeof(T) == 2) {
      constexpr int V = kPerVector<T>;
      const bool scales_rows = plan.formula == TSV_FORMULA_PRODUCT &&
                               terms.of[kB].last_bytes == 0 && allows_vectors(terms, plan, V);
      note_regime("terms mapped eight halves at a time", scales_rows);
      if (scales_rows) {
        cut_columns(terms, plan, plan.rank, V);
        return launch_map<Product<T, V, Repeated<T, V>>>(call, terms);
      }
    }
    if constexpr (kHasVectors<T>)
      if (allows_vectors(terms, plan, kVector)) return map_formula<T, kVector>(call, terms, plan);
    return map_formula<T, 1>(call, terms, plan);
  });
}

} // namespace tsv
