#include "kernels.cuh"
#include "softmax/regime.cuh"

namespace tsv {
namespace softmax {

// For a sum from 1 to 2^126, the hardware's division is good to 2 ulp. Short rows notice the exact
// one.
__device__ inline float divide_by_sum(float value, float sum) { return __fdividef(value, sum); }
__device__ inline double divide_by_sum(double value, double sum) { return value / sum; }

// softmax; or, with each row times its weight, the gradient of logsumexp.
template <typename In, typename Out>
struct Softmax : Operation<In, Out> {
  using Real = typename Softmax::Real;
  using Place = typename Softmax::Place;
  using Sums = ExpSums<Real>;
  static constexpr Real kLeftOut = 0;

  const Real *weights; // optional: one a row, at the offsets of `y`

  struct Row {
    Real max, scale;
  };

  __device__ Row open(const Place &place) const { return {0, weights ? weights[place.at[kY]] : 1}; }

  // A row with no terms has a softmax of NaN, but a gradient of 0.
  __device__ void close(Row &row, const Place &, Sums sums) const {
    const bool vanishes = weights && sums.max == -INFINITY && !isnan(sums.sum);
    row = vanishes ? Row{0, 0} : Row{sums.max, divide_by_sum(row.scale, sums.sum)};
  }

  __device__ Real result(Row row, Real x, Real, int) const {
    return power_of_two((x - row.max) * kLog2E<Real>) * row.scale;
  }
};

} // namespace softmax

tsv_status weighted_softmax(const Call &call, const tsv_softmax_plan &plan) {
  return softmax::with_float_pair(plan.dtype, plan.out_dtype, [&](auto in, auto out) {
    softmax::Softmax<typename decltype(in)::type, typename decltype(out)::type> op;
    op.bind(plan, plan.x, plan.grad, plan.out);
    op.weights = address<typename decltype(op)::Real>(plan.grad);
    return softmax::launch(call, op);
  });
}

} // namespace tsv
