// reduce_terms: picks the width of a column, and the order in which threads take the columns.
#include "kernels.cuh"
#include "reduce/levels.cuh"

namespace tsv {
namespace {

using namespace terms;

bool is_sum(const tsv_terms_plan &plan) {
  return plan.reduce == TSV_REDUCE_SUM || plan.reduce == TSV_REDUCE_MEAN;
}

bool is_sorted_product(const Terms &terms, const tsv_terms_plan &plan) {
  for (int axis = 1; axis < plan.rank; ++axis)
    if (stride(plan.b, axis) != 0) return false;
  return plan.formula == TSV_FORMULA_PRODUCT && adds_in_float(terms.of[kA]) &&
         has_short_indices(terms);
}

int column_width(const Terms &terms, const tsv_terms_plan &plan, bool sorted_product) {
  if (!adds_in_float(terms.of[kA]) || !(sorted_product || is_sum(plan))) return 1;
  if (terms.of[kA].is_half() && sorted_product && is_sum(plan) &&
      allows_vectors(terms, plan, kPerVector<__half>))
    return kPerVector<__half>;
  return allows_vectors(terms, plan, kVector) ? kVector : 1;
}

int64_t slab_width(const Call &call, const Terms &terms, int vector, bool sorted_product) {
  const int64_t inner = inner_columns(terms, kA), column_bytes = vector * terms.of[kA].last_bytes;
  // Weights that are read by position would be fetched at random once for each slab.
  if (vector == 1 || (terms.of[kB].present() && !sorted_product)) return inner;
  const int64_t bytes = slab_bytes(call, terms.a_index, terms.of[kA], inner * column_bytes);
  note_regime("a reduction in slabs that stay in L2", bytes > 0);
  return bytes > 0 ? bytes / column_bytes : inner;
}

} // namespace

tsv_status reduce_terms(const Call &call, const tsv_terms_plan &plan) {
  Terms terms = describe(call, plan);
  const bool sorted_product = is_sorted_product(terms, plan);
  const int vector = column_width(terms, plan, sorted_product);
  cut_columns(terms, plan, plan.rank, vector);
  Reduce job = {Grouping(address(plan.other_index.values), terms.count, plan.other_index.size),
                {},
                slab_width(call, terms, vector, sorted_product),
                plan.named_only,
                sorted_product};
  const Operand *weights = sorted_product ? &terms.of[kB] : nullptr;
  if (terms.a_index.values.data || (weights && weights->present()))
    TSV_TRY(sort_by_entry(call, job.grouping, terms.a_index, weights, &job.sorted));
  else if (sorted_product)
    job.sorted.rows = job.grouping.positions;
  note_regime("a reduction of sorted rows and weights", sorted_product);
  note_regime("a reduction of any formula", !sorted_product);
  note_regime("a reduction in vectors", vector == kVector);
  note_regime("a sum of eight halves a thread", vector > kVector);
  note_regime("a reduction of single elements", vector == 1);
  return (is_sum(plan) ? reduce_sums : reduce_maxima)(call, terms, job, vector);
}

} // namespace tsv
