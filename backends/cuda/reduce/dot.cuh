// map_terms with summed axes, which is a sampled dense-dense matrix product (SDDMM).
//
// A thread owns one result: it looks up the term's indices, and keeps and writes the sum. A team of
// up to 8 such threads reads their terms' slices together, joined by 24 more lanes for long rows.
// At each step a lane sums a few neighbouring elements of each term, and the team adds those sums
// in a tree. So the order follows from the shape and strides alone, and both kernels keep it.
#pragma once

#include "reduce/formulas.cuh"

namespace tsv::terms {

constexpr int kTeamBits = 3, kTeamTerms = 1 << kTeamBits;

// Gives each lane the team's sum of the part that belongs to its own term. Each round halves the
// parts that a lane is left with, so this takes 7 shuffles where 8 separate sums would take 24.
template <typename Real>
__device__ Real sum_own_part(Real (&parts)[kTeamTerms], int lanes) {
#pragma unroll
  for (int half = kTeamTerms / 2; half > 0; half /= 2) {
    if (half >= lanes) continue;
    const bool upper = threadIdx.x & half;
#pragma unroll
    for (int k = 0; k < half; ++k)
      parts[k] = plus(upper ? parts[k + half] : parts[k],
                      __shfl_xor_sync(kAllLanes, upper ? parts[k] : parts[k + half], half));
  }
  for (int distance = kTeamTerms; distance < lanes; distance *= 2)
    parts[0] = plus(parts[0], __shfl_xor_sync(kAllLanes, parts[0], distance));
  return parts[0];
}

// For products of aligned vectors of floats, one result a term, in teams of kTeamTerms.
bool suits_grouped_dot(const Call &call, const Terms &terms, int64_t length);
tsv_status grouped_dot(const Call &call, const Terms &terms, const tsv_terms_plan &plan);

} // namespace tsv::terms
