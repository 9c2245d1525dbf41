/* Counting and sorting indices by target, in time and scratch that depend on their number alone. */
#ifndef TSV_CPU_SORT_H
#define TSV_CPU_SORT_H

#include "index/indices.h"

/* A stable sort into `sorted`, with the skipped indices last. Takes at most one block of scratch.
 */
tsv_status ISA(sort_indices)(const tsv_call *call, const indices *index, entry *sorted);

/* Whether some target may have more terms than one run holds; false is certain. Takes at most one
 * block of scratch. */
tsv_status ISA(may_exceed_run)(const tsv_call *call, const indices *index, bool *exceeds);

#endif
