// What target_log_prob and its gradient share: each row's target, temperature and results.
#pragma once

#include "softmax/operation.cuh"

#include <cstring>
#include <limits>

namespace tsv::softmax {

enum { kTarget = kRowOperands, kTemperature, kLogProb, kEntropy, kStats, kTargetOperands };

template <typename T>
struct TargetOperation : Operation<T, T, kTargetOperands> {
  using Real = typename TargetOperation::Real;
  using Place = typename TargetOperation::Place;
  using At = Offsets<kTargetOperands>;
  static constexpr int64_t kNoColumn = -1;

  const void *targets; // optional
  bool wide_targets;
  const Real *temperatures; // or else the one below
  Real common_temperature = 1;
  Real *log_prob, *entropy, *stats; // each optional
  int64_t stats_step;
  bool has_ignore_index, sharded;
  int64_t ignore_index, vocab_start;
  FaultSink faults;

  TargetOperation(const Call &call, const tsv_log_prob_plan &plan)
      : targets(address(plan.target)), wide_targets(plan.target_dtype == TSV_INT64),
        temperatures(address<Real>(plan.temperature)), log_prob(address<Real>(plan.log_prob)),
        entropy(address<Real>(plan.entropy)), stats(address<Real>(plan.stats)),
        stats_step(stride(plan.stats, 0)), has_ignore_index(targets && plan.ignore_index),
        sharded(plan.vocab_start), ignore_index(has_ignore_index ? *plan.ignore_index : 0),
        vocab_start(sharded ? *plan.vocab_start : 0), faults(call.faults) {
    if (plan.temperature.immediate)
      std::memcpy(&common_temperature, plan.temperature.immediate, sizeof(Real));
    this->bind(plan, plan.logits, {}, plan.logits_grad, plan.target, plan.temperature,
               plan.log_prob, plan.entropy, plan.stats);
  }

  __device__ bool may_ignore() const { return has_ignore_index; }
  __device__ bool ignores(const At &at) const {
    return has_ignore_index && target(at) == ignore_index;
  }

  __device__ Real temperature(const At &at) const {
    return temperatures ? temperatures[at[kTemperature]] : common_temperature;
  }

  // The factor stays finite, so that the maximum's own exponent is 0 at any temperature.
  __device__ Scaling<Real> scaling(const At &at) const {
    const Real factor = kLog2E<Real> / temperature(at);
    return {factor == INFINITY ? std::numeric_limits<Real>::max() : factor, entropy != nullptr};
  }

  // The column of the target of a row that is not ignored, or kNoColumn if it lies outside.
  __device__ int64_t target_column(const Place &place) const {
    const int64_t value = target(place.at);
    const uint64_t column = static_cast<uint64_t>(value) - static_cast<uint64_t>(vocab_start);
    if (value >= vocab_start && column < static_cast<uint64_t>(this->width))
      return static_cast<int64_t>(column);
    if (!sharded && place.leads && place.first == 0)
      faults.report(TSV_FAULT_TARGET, value, place.number, this->width);
    return kNoColumn;
  }

  __device__ uint8_t mask_at(const At &at, int64_t column) const {
    return this->mask ? this->mask[at[kMask] + column * this->steps[kMask]] : 0;
  }

private:
  __device__ int64_t target(const At &at) const {
    return wide_targets ? static_cast<const int64_t *>(targets)[at[kTarget]]
                        : static_cast<const int32_t *>(targets)[at[kTarget]];
  }
};

} // namespace tsv::softmax
