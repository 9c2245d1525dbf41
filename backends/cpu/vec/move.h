/* Vectors of bytes, for kernels that move elements without looking at them.
 *
 * A vector has VEC_BYTES bytes, in lanes of LANE_BYTES. `width` is an element's size: a constant,
 * and 1, 2, 4 or 8. No pointer need be aligned unless that is said. Each set's header has:
 *
 *   bytes_stream(to, v, in_order) if CAN_STREAM, the quickest store to an uncached line. `to` is
 *                                aligned; `in_order` says that the lines after it come next
 *   stream_fence()               orders those stores before later ones
 *   load_lanes(from, step)       a vector whose lanes lie `step` bytes apart
 *   store_lanes(to, step, v)     the reverse
 *   zip_low, zip_high            in each lane, that half's elements from a and b in turn
 *   unzip_even, unzip_odd        in each lane, those elements of a, then those of b
 *   bytes_select(mask, yes, no)  by one mask byte an element; reads just those bytes
 *   mask_to_bits(mask)           which of 64 bytes are not zero
 *   pack_step(width)             how many elements, 4 to 16, one step of the next two covers
 *   compress_step(to, from, bits)       packs the elements whose bit is set; may write a whole step
 *   expand_step(to, packed, rest, bits) the next of `packed` where a bit is set, else `rest`; may
 *                                       read a whole step of `packed`
 *
 * A set that defines HAS_MASKED_STORES also has these, with a bit for each element of a vector:
 *
 *   can_store_masked(width)      whether the next two serve that width
 *   store_masked(to, bits, v)    writes the elements whose bit is set, and touches no other
 *   bytes_expand(packed, bits)   the next of `packed` where a bit is set; may read a whole vector
 */
#ifndef TSV_CPU_MOVE_H
#define TSV_CPU_MOVE_H

#include <string.h>

#include "common/base.h"

enum { LANE_BYTES = 16 };

#if defined(TSV_ISA_AVX512)
#include "vec/avx512_move.h"
#elif defined(TSV_ISA_AVX2)
#include "vec/avx2_move.h"
#elif defined(TSV_ISA_NEON)
#include "vec/neon_move.h"
#else
#include "vec/portable_move.h"
#endif

enum { VEC_BYTES = sizeof(vbytes) };

ALWAYS_INLINE vbytes bytes_load(const void *from) {
  vbytes v;
  memcpy(&v, from, sizeof v);
  return v;
}

ALWAYS_INLINE void bytes_store(void *to, vbytes v) { memcpy(to, &v, sizeof v); }

#endif
