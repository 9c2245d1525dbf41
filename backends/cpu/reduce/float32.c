#define REAL_BITS 32

#include "reduce/reductions.h"

const term_arithmetic ISA(float32_terms) = {map_tile, dot_tiles, reduce_run, merge_states,
                                            finish_state};
