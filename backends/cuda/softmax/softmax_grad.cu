#include "kernels.cuh"
#include "softmax/regime.cuh"

namespace tsv {
namespace softmax {

// `x` is the upstream gradient, and `y` the forward result.
template <typename In, typename Out>
struct SoftmaxGrad : Operation<In, Out> {
  using Real = typename SoftmaxGrad::Real;
  using Place = typename SoftmaxGrad::Place;
  using Sums = PlainSum<Real>;
  using Row = Sums;
  static constexpr bool kReadsY = true;
  static constexpr bool kSumsProducts = true;
  static constexpr Real kLeftOut = 0;

  __device__ Row open(const Place &) const { return {}; }
  __device__ void close(Row &row, const Place &, Sums sums) const { row = sums; }
  __device__ Real result(Row row, Real grad, Real y, int) const { return y * (grad - row.sum); }
};

} // namespace softmax

tsv_status softmax_grad(const Call &call, const tsv_softmax_plan &plan) {
  return softmax::with_float_pair(plan.out_dtype, plan.dtype, [&](auto out, auto in) {
    softmax::SoftmaxGrad<typename decltype(in)::type, typename decltype(out)::type> op;
    op.bind(plan, plan.grad, plan.x, plan.out);
    return softmax::launch(call, op);
  });
}

} // namespace tsv
