#include "kernels.cuh"
#include "softmax/regime.cuh"

namespace tsv {
namespace softmax {

// `out` has one element a row.
template <typename T>
struct LogSumExp : Operation<T, typename Arithmetic<T>::Sum> {
  using Real = typename LogSumExp::Real;
  using Place = typename LogSumExp::Place;
  using Sums = ExpSums<Real, true>;
  static constexpr bool kWrites = false;

  struct Row {};

  __device__ Row open(const Place &) const { return {}; }
  __device__ void close(Row, const Place &place, Sums sums) const {
    if (place.leads && place.first == 0) this->out[place.at[kOut]] = sums.max + log(sums.sum);
  }
};

} // namespace softmax

tsv_status logsumexp(const Call &call, const tsv_softmax_plan &plan) {
  return with_float(plan.dtype, [&](auto tag) {
    softmax::LogSumExp<typename decltype(tag)::type> op;
    op.bind(plan, plan.x, {}, plan.out);
    return softmax::launch(call, op);
  });
}

} // namespace tsv
