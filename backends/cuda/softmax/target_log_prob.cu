#include "kernels.cuh"
#include "softmax/regime.cuh"
#include "softmax/target.cuh"

namespace tsv {
namespace softmax {

template <typename T>
struct TargetLogProb : TargetOperation<T> {
  using TargetOperation<T>::TargetOperation;
  using Real = typename TargetLogProb::Real;
  using Place = typename TargetLogProb::Place;
  using Sums = ExpSums<Real>;
  static constexpr bool kWrites = false;

  // What stands at the target. It is loaded early, and is on its way while the row is summed.
  struct Row {
    T logit;
    uint8_t left_out;
    bool ignored;
  };

  __device__ Row open(const Place &place) const {
    Row row = {Arithmetic<T>::narrow(NAN), 0, false};
    if (!reports(place) || !this->log_prob) return row;
    row.ignored = this->ignores(place.at);
    const int64_t column = row.ignored ? this->kNoColumn : this->target_column(place);
    if (column == this->kNoColumn) return row;
    row.logit = this->x[place.at[kX] + column * this->steps[kX]];
    row.left_out = this->mask_at(place.at, column);
    return row;
  }

  __device__ void close(Row row, const Place &place, Sums sums) const {
    if (!reports(place)) return;
    const Real log_sum = log(sums.sum), weighted = sums.weighted * kLn2<Real>;
    const bool vanishes = sums.max == -INFINITY && !isnan(sums.sum);
    if (this->log_prob) {
      const Real z = (widen(row.logit) - sums.max) / this->temperature(place.at);
      this->log_prob[place.at[kLogProb]] = row.ignored ? 0 : row.left_out ? -INFINITY : z - log_sum;
    }
    if (this->entropy) {
      const Real without_terms = sums.sum == 0 ? 0 : NAN;
      this->entropy[place.at[kEntropy]] = vanishes ? without_terms : log_sum - weighted / sums.sum;
    }
    if (this->stats) {
      Real *stats = this->stats + place.at[kStats];
      stats[0] = sums.max;
      stats[this->stats_step] = vanishes ? 0 : sums.sum;
      stats[2 * this->stats_step] = !this->entropy ? NAN : vanishes ? 0 : weighted;
    }
  }

private:
  static __device__ bool reports(const Place &place) { return place.leads && place.first == 0; }
};

} // namespace softmax

tsv_status target_log_prob(const Call &call, const tsv_log_prob_plan &plan) {
  return with_float(plan.dtype, [&](auto tag) {
    return softmax::launch(call, softmax::TargetLogProb<typename decltype(tag)::type>(call, plan));
  });
}

} // namespace tsv
