#include "context.h"

#include "random.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

scratch_record scratch_used;
static DLTensor blocks[64];
static int failing_request;

static void *allocate_scratch(void *user, DLDevice device, size_t bytes, void *stream) {
  (void)user, (void)stream;
  scratch_used.bytes += (int64_t)bytes;
  if (++scratch_used.requests == failing_request) return NULL;
  for (DLTensor *block = blocks; block < blocks + LENGTH(blocks); block++) {
    if (block->data) continue;
    if (tsv_tensor_alloc(device, TSV_UINT8, 1, &(int64_t){(int64_t)bytes}, block)) return NULL;
    DLTensor junk = tsv_scalar(&(uint8_t){0xfb}, TSV_UINT8);
    (void)tsv_fill(NULL, block, &junk); /* a back end without a fill still gets its scratch */
    return block->data;
  }
  return NULL;
}

/* A block that comes back with another size than it was asked for with counts as lost. */
static void free_scratch(void *user, DLDevice device, void *data, size_t bytes, void *stream) {
  (void)user, (void)device, (void)stream;
  for (DLTensor *block = blocks; block < blocks + LENGTH(blocks); block++)
    if (block->data && block->data == data && block->shape[0] == (int64_t)bytes)
      tsv_tensor_free(block);
}

void use_own_scratch(tsv_context *context, int failing) {
  scratch_used = (scratch_record){0};
  failing_request = failing;
  context->scratch_alloc = allocate_scratch;
  context->scratch_free = free_scratch;
}

int reclaim_scratch(void) {
  int lost = 0;
  for (DLTensor *block = blocks; block < blocks + LENGTH(blocks); block++) {
    if (!block->data) continue;
    tsv_tensor_free(block);
    lost++;
  }
  return lost;
}

static void run_backwards(void *user, int64_t count, tsv_task task, void *arg) {
  (void)user;
  for (int64_t end = count, begin; end > 0; end = begin) {
    begin = one_in(4) ? below(end) : end - 1;
    task(begin, end, arg);
  }
}

void use_own_executor(tsv_context *context, int64_t threads) {
  context->parallel_for = run_backwards;
  context->threads = threads;
}

bool set_flush_to_zero(bool flush) {
#if defined(__x86_64__)
  const unsigned flags = 0x8040; /* FTZ and DAZ */
  unsigned old = _mm_getcsr();
  _mm_setcsr(flush ? old | flags : old & ~flags);
  return (old & flags) == flags;
#elif defined(__aarch64__)
  const uint64_t flag = 1 << 24; /* FZ */
  uint64_t old;
  __asm__ volatile("mrs %0, fpcr" : "=r"(old));
  __asm__ volatile("msr fpcr, %0" : : "r"(flush ? old | flag : old & ~flag));
  return old & flag;
#else
  static bool pretended;
  bool old = pretended;
  pretended = flush;
  return old;
#endif
}
