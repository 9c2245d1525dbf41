/* index_add of narrow rows whose indices never fall, as in a graph that is sorted by destination.
 * A target's terms then follow each other, so its sums stay in a register and nothing is sorted.
 * A thread owns the targets whose first term lies in its part of the index. */
#include <stdatomic.h>

#include "index/add.h"

typedef struct order_check {
  const indices *index;
  atomic_bool falls;
} order_check;

static void check_order(int64_t begin, int64_t end, void *arg) {
  order_check *work = arg;
  int64_t buffer[INDEX_BATCH];
  /* Each batch ends with the first index of the next. */
  for (int64_t first = begin; first < end && !work->falls; first += INDEX_BATCH - 1) {
    const int64_t count = min64(INDEX_BATCH, end + 1 - first);
    const int64_t *raw = ISA(read_indices)(work->index, first, count, buffer);
    int64_t falls = 0;
    for (int64_t i = 1; i < count; i++)
      falls |= raw[i] < raw[i - 1];
    if (falls) work->falls = true;
  }
}

ALWAYS_INLINE uint64_t raw_index(const indices *index, int64_t i) {
  if (index->is_int64) return read_once((const int64_t *)index->values + i * index->step);
  return (uint64_t)((const volatile int32_t *)index->values)[i * index->step];
}

bool ISA(are_plain_and_in_order)(const tsv_call *call, const indices *index) {
  const int64_t steps = index->count - 1, sampled = min64(steps, RUN);
  if (raw_index(index, 0) >= index->axis.size || raw_index(index, steps) >= index->axis.size)
    return false;
  order_check work = {index, false};
  check_order(0, sampled, &work);
  if (!work.falls) tsv_cpu_parallel(call, steps, sizeof(int64_t), check_order, &work);
  return !work.falls;
}

/* A vector's worth of columns, or fewer, of some successive terms. */
typedef struct term_span {
  const char *at;
  int64_t count, step, columns;
  const scalar *alpha;
} term_span;

ALWAYS_INLINE vu32 add_run(vu32 sums, term_span terms, tsv_dtype kind) {
  const scalar alpha = load_term(terms.alpha, sum_kind(kind));
  for (int64_t i = 0; i < terms.count; i++, terms.at += terms.step) {
    /* The end of each list is mispredicted, which keeps the core from reading ahead by itself. */
    prefetch(terms.at, PREFETCH_BYTES);
    sums = add_products(sums, alpha, load_some_terms(terms.at, terms.columns, kind), kind);
  }
  return sums;
}

/* Any number of terms, in the promised tree. Its first run starts from `sums`. */
static vu32 add_tree(vu32 sums, term_span terms, tsv_dtype kind) { /* NOLINT(misc-no-recursion) */
  if (terms.count <= RUN) return WITH_ADDED_TYPE(kind, add_run, sums, terms);
  int64_t branch = RUN;
  while (branch * RUN < terms.count)
    branch *= RUN;
  for (int64_t first = 0; first < terms.count; first += branch) {
    term_span some = terms;
    some.at += first * terms.step;
    some.count = min64(branch, terms.count - first);
    const vu32 sum = add_tree(first ? empty_vector(kind) : sums, some, kind);
    sums = first ? add_products(sums, scalar_of(1, kind), sum, kind) : sum;
  }
  return sums;
}

/* For rows of one vector: adds a target's terms while it looks for their end, which is then
 * mispredicted only once. Returns that end, or else `first` if there is more than one run. */
ALWAYS_INLINE int64_t add_short_list(const addition *job, const indices *index, int64_t first,
                                     uint64_t target, tsv_dtype kind) {
  const int64_t columns = job->plan->shape[1], step = job->step[SOURCE];
  const scalar alpha = load_term(&job->alpha, sum_kind(kind));
  char *out = job->base[OUT] + (int64_t)target * job->step[OUT];
  const char *term = job->base[SOURCE] + first * step;
  vu32 sums = load_some_terms(out, columns, kind);
  for (int64_t next = first + 1; next <= first + RUN; next++, term += step) {
    prefetch(term, PREFETCH_BYTES);
    sums = add_products(sums, alpha, load_some_terms(term, columns, kind), kind);
    if (next < index->count && raw_index(index, next) == target) continue;
    store_some_terms(out, sums, columns, kind);
    return next;
  }
  return first;
}

ALWAYS_INLINE void add_targets(const addition *job, int64_t begin, int64_t end, tsv_dtype kind) {
  const indices index = job->index;
  const int64_t columns = job->plan->shape[1], lanes = sum_lanes(kind), width = term_width(kind);
  while (begin > 0 && begin < end && raw_index(&index, begin) == raw_index(&index, begin - 1))
    begin++;
  for (int64_t first = begin, stop; first < end; first = stop) {
    const uint64_t target = raw_index(&index, first);
    if (index.is_int64)
      prefetch((const int64_t *)index.values + first * index.step, PREFETCH_BYTES);
    stop = first;
    if (columns <= lanes && target < index.axis.size)
      stop = add_short_list(job, &index, first, target, kind);
    if (stop > first) continue;
    for (stop = first + 1; stop < index.count && raw_index(&index, stop) == target;)
      stop++;
    if (target >= index.axis.size) continue; /* only if the index has changed */
    for (int64_t column = 0; column < columns; column += lanes) {
      const term_span terms = {job->base[SOURCE] + first * job->step[SOURCE] + column * width,
                               stop - first, job->step[SOURCE], min64(lanes, columns - column),
                               &job->alpha};
      char *out = job->base[OUT] + (int64_t)target * job->step[OUT] + column * width;
      vu32 sums = load_some_terms(out, terms.columns, kind);
      sums = terms.count <= RUN ? add_run(sums, terms, kind) : add_tree(sums, terms, kind);
      store_some_terms(out, sums, terms.columns, kind);
    }
  }
}

static void add_part(int64_t begin, int64_t end, void *arg) {
  const addition *job = arg;
  WITH_ADDED_TYPE(job->kind, add_targets, job, begin, end);
}

void ISA(add_in_order)(const tsv_call *call, const addition *job) {
  ISA(copy_base)(call, job);
  const int64_t cost = INDEX_COST + job->plan->shape[1] * job->width;
  tsv_cpu_parallel(call, job->index.count, cost, add_part, (void *)job);
}
