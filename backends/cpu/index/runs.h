/* Finding the runs of TSV_INDEX_ADD_RUN among sorted entries. */
#ifndef TSV_CPU_INDEX_RUNS_H
#define TSV_CPU_INDEX_RUNS_H

#include "index/rows.h"

/* The first of the entries [begin, end) whose target is not below `target`. */
static inline int64_t first_from(const entry *entries, int64_t begin, int64_t end,
                                 uint64_t target) {
  while (begin < end) {
    const int64_t middle = begin + (end - begin) / 2;
    if (entries[middle].target < target)
      begin = middle + 1;
    else
      end = middle;
  }
  return begin;
}

/* More than RUN equal entries include two successive multiples of half that. */
static inline bool may_have_several_runs(const entry *entries, const indices *index) {
  for (int64_t i = RUN / 2; index->count > RUN && i < index->count; i += RUN / 2)
    if (entries[i].target == entries[i - RUN / 2].target && entries[i].target < index->axis.size)
      return true;
  return false;
}

/* The entries of a target that has several runs; no `terms` if there is none. */
typedef struct long_group {
  uint64_t target;
  int64_t first, terms;
} long_group;

/* The one that starts among the RUN entries from `start` on, and so also has the entry after them.
 */
static inline long_group long_group_from(const entry *entries, const indices *index,
                                         int64_t start) {
  const uint64_t target = read_once(&entries[start + RUN].target);
  if (target >= index->axis.size || (start > 0 && entries[start - 1].target == target))
    return (long_group){0};
  const int64_t first = first_from(entries, start, start + RUN, target);
  if (first == start + RUN || first + RUN >= index->count || entries[first + RUN].target != target)
    return (long_group){0};
  return (long_group){target, first,
                      first_from(entries, first + RUN, index->count, target + 1) - first};
}

#endif
