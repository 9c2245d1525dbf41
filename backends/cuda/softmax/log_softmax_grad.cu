#include "kernels.cuh"
#include "softmax/regime.cuh"

namespace tsv {
namespace softmax {

// The operand that is summed, `x`, is the upstream gradient; `y` is the forward result.
template <typename In, typename Out>
struct LogSoftmaxGrad : Operation<In, Out> {
  using Real = typename LogSoftmaxGrad::Real;
  using Place = typename LogSoftmaxGrad::Place;
  using Sums = PlainSum<Real>;
  using Row = Sums;
  static constexpr bool kReadsY = true;
  static constexpr Real kLeftOut = 0;

  __device__ Row open(const Place &) const { return {}; }
  __device__ void close(Row &row, const Place &, Sums sums) const { row = sums; }
  __device__ Real result(Row row, Real grad, Real y, int) const {
    return fma(-power_of_two(y * kLog2E<Real>), row.sum, grad);
  }
};

} // namespace softmax

tsv_status log_softmax_grad(const Call &call, const tsv_softmax_plan &plan) {
  return softmax::with_float_pair(plan.out_dtype, plan.dtype, [&](auto out, auto in) {
    softmax::LogSoftmaxGrad<typename decltype(in)::type, typename decltype(out)::type> op;
    op.bind(plan, plan.grad, plan.x, plan.out);
    return softmax::launch(call, op);
  });
}

} // namespace tsv
