/* Shuffles for eight elements, looked up by the bits of a mask. */
#ifndef TSV_CPU_TABLES_H
#define TSV_CPU_TABLES_H

#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Where each packed element comes from. */
extern int8_t tsv_compress_order[256][8];

/* Which packed element each place gets; negative where its bit is clear. */
extern int8_t tsv_expand_order[256][8];

/* Each of four bits twice, so that an element can move as two halves. */
extern const uint8_t tsv_doubled_bits[16];

#pragma GCC visibility pop

#endif
