// The reductions of reduce_terms that find a maximum: max, min and logsumexp.
#include "reduce/levels.cuh"

namespace tsv::terms {
namespace {

template <typename F>
tsv_status reduce_products(const Call &call, const Terms &terms, const Reduce &job) {
  if constexpr (!std::is_integral_v<typename F::Real>)
    if (terms.reduce == TSV_REDUCE_LOGSUMEXP) return launch_levels<F, LogSumExp>(call, terms, job);
  return launch_levels<F, Extreme>(call, terms, job);
}

} // namespace

tsv_status reduce_maxima(const Call &call, const Terms &terms, const Reduce &job, int vector) {
  return with_term_type(terms.dtype, [&](auto element) {
    using T = typename decltype(element)::type;
    if constexpr (kHasVectors<T>) {
      if (vector > 1) return reduce_products<SortedProduct<T, kVector>>(call, terms, job);
      if (job.is_sorted_product) return reduce_products<SortedProduct<T, 1>>(call, terms, job);
    }
    return reduce_products<Product<T, 1, Any<T, 1>>>(call, terms, job);
  });
}

} // namespace tsv::terms
