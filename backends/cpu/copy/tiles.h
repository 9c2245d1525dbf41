/* Copies whose source and output run along different axes. */
#ifndef TSV_CPU_TILES_H
#define TSV_CPU_TILES_H

#include "common/base.h"

enum { WIDEST_TILED_RUN = 512 };

/* Copies the first `rank` axes, whose elements are runs of `run_bytes`. */
void ISA(copy_tiles)(const tsv_call *call, const tsv_copy_plan *plan, int rank, int64_t run_bytes,
                     bool stream);

#endif
