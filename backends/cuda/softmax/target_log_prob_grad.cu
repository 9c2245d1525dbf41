#include "kernels.cuh"
#include "softmax/regime.cuh"
#include "softmax/target.cuh"

namespace tsv {
namespace softmax {

// With z = (x - max) / temperature, p = exp(z) / sum, and upstream gradients g of the
// log-probability and h of the entropy, a logit's gradient is
//
//   (g * [it is the target] - p * (g + h * (z - weighted / sum))) / temperature.
//
// In terms of t = z * log2(e), that is 2^t * (constant + slope * t), plus a spike at the target.
template <typename T>
struct TargetLogProbGrad : TargetOperation<T> {
  using TargetOperation<T>::TargetOperation;
  using Real = typename TargetLogProbGrad::Real;
  using Place = typename TargetLogProbGrad::Place;
  using Sums = NoSums;
  static constexpr Real kLeftOut = 0;

  struct Row {
    Real max, factor, constant, slope, spike;
    int target; // counted from the start of the block's part; negative if it is not near
    bool ignored;
  };

  __device__ Row open(const Place &place) const {
    const Real *stats = this->stats + place.at[kStats];
    const Real sum = stats[this->stats_step], temperature = this->temperature(place.at);
    Row row = {stats[0], this->scaling(place.at).factor, 0, 0, 0, -1, this->ignores(place.at)};
    Real g = 0, h = 0, mean = 0;
    if (this->entropy) {
      h = this->entropy[place.at[kEntropy]];
      mean = stats[2 * this->stats_step] / sum;
    }
    if (this->log_prob && !row.ignored) {
      g = this->log_prob[place.at[kLogProb]];
      const int64_t column = this->target_column(place);
      if (column != this->kNoColumn && this->mask_at(place.at, column)) g = 0;
      if (column == this->kNoColumn && !this->sharded) g = NAN; // which spreads over the bad row
      if (column >= place.first && column - place.first <= INT32_MAX)
        row.target = static_cast<int>(column - place.first);
    }
    row.spike = g / temperature;
    h /= temperature;
    row.constant = fma(h, mean, -row.spike) / sum;
    row.slope = -h * kLn2<Real> / sum;
    return row;
  }

  __device__ Real result(const Row &row, Real x, Real, int column) const {
    const Real t = (x - row.max) * row.factor;
    const Real spread = power_of_two(t) * fma(row.slope, finite_exponent(t), row.constant);
    return row.ignored ? 0 : column == row.target ? spread + row.spike : spread;
  }
};

} // namespace softmax

tsv_status target_log_prob_grad(const Call &call, const tsv_log_prob_plan &plan) {
  return with_float(plan.dtype, [&](auto tag) {
    using Op = softmax::TargetLogProbGrad<typename decltype(tag)::type>;
    return softmax::launch(call, Op(call, plan));
  });
}

} // namespace tsv
