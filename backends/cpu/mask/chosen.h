/* Writing some places of a block and not touching the others, as an operation in place must:
 * another thread may be writing those. */
#ifndef TSV_CPU_MASK_CHOSEN_H
#define TSV_CPU_MASK_CHOSEN_H

#include "copy/patch.h"
#include "mask/scan.h"

/* `words` has a bit for each place of the block, in row-major order. */

/* Sets the bits of the `count` mask bytes whose truth is `wanted`, in `count` / 64 + 1 words. */
void ISA(choose_places)(uint64_t *words, const char *mask, int64_t count, bool wanted);

/* Each chosen place gets the element at the same place of the dense `from`. */
void ISA(copy_chosen)(const patch *to, const char *from, const uint64_t *words, extent size,
                      int width);

/* Each chosen place gets the next element of `packed`, after which PACK_SPARE_BYTES may be read. */
void ISA(spread_chosen)(const patch *to, const char *packed, const uint64_t *words, extent size,
                        int width);

#endif
