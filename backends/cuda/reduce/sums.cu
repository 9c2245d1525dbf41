// The sums and means of reduce_terms, for each formula.
#include "reduce/levels.cuh"

namespace tsv::terms {
namespace {

template <typename T, int V>
tsv_status sum_formula(const Call &call, const Terms &terms, const Reduce &job) {
  if constexpr (kHasVectors<T>)
    if (job.is_sorted_product) return launch_levels<SortedProduct<T, V>, Sum>(call, terms, job);
  if constexpr (!std::is_same_v<T, Integer>) {
    if (terms.formula == TSV_FORMULA_WINNER)
      return launch_levels<Winner<T, V>, Sum>(call, terms, job);
    if (terms.formula == TSV_FORMULA_SHARE)
      return launch_levels<Share<T, V>, Sum>(call, terms, job);
  }
  return launch_levels<Product<T, V, Any<T, V>>, Sum>(call, terms, job);
}

} // namespace

tsv_status reduce_sums(const Call &call, const Terms &terms, const Reduce &job, int vector) {
  return with_term_type(terms.dtype, [&](auto element) {
    using T = typename decltype(element)::type;
    if constexpr (sizeof(T) == 2)
      if (vector == kPerVector<T>)
        return launch_levels<SortedProduct<T, kPerVector<T>>, Sum>(call, terms, job);
    if constexpr (kHasVectors<T>)
      if (vector > 1) return sum_formula<T, kVector>(call, terms, job);
    return sum_formula<T, 1>(call, terms, job);
  });
}

} // namespace tsv::terms
