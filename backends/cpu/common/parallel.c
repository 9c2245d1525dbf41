#include "common/parallel.h"

#include "common/base.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <fenv.h>
#endif

enum {
  /* Below this, waking a thread costs more than it saves. */
  BYTES_PER_THREAD = 64 << 10,
  /* Several pieces a thread even out a late start or a shared core. */
  PIECES_PER_THREAD = 4,
};

typedef struct job {
  tsv_task task;
  void *arg;
  int64_t items;
  int64_t piece_items;
} job;

static void run_in_default_mode(tsv_task task, int64_t begin, int64_t end, void *arg) {
#if defined(__x86_64__)
  /* fenv.h would also save the x87 state, which costs more than a small call does. */
  const unsigned mode = _mm_getcsr();
  const bool unusual = (mode & ~(unsigned)_MM_EXCEPT_MASK) != _MM_MASK_MASK;
  if (unusual) _mm_setcsr(_MM_MASK_MASK);
  task(begin, end, arg);
  if (unusual) _mm_setcsr(mode);
#else
  fenv_t mode;
  fegetenv(&mode);
  fesetenv(FE_DFL_ENV);
  task(begin, end, arg);
  fesetenv(&mode);
#endif
}

static void run_pieces(int64_t begin, int64_t end, void *arg) {
  const job *work = arg;
  if (begin >= end) return;
  run_in_default_mode(work->task, begin * work->piece_items,
                      min64(end * work->piece_items, work->items), work->arg);
}

int64_t tsv_cpu_threads_for(const tsv_call *call, int64_t bytes) {
  return max64(1, min64(call->threads, bytes / BYTES_PER_THREAD));
}

OUT_OF_LINE void share_out(const tsv_call *call, int64_t items, int64_t bytes, tsv_task task,
                           void *arg) {
  const int64_t pieces =
      min64(tsv_cpu_threads_for(call, bytes) * PIECES_PER_THREAD, bytes / BYTES_PER_THREAD);
  job work = {task, arg, items, ceil_div(items, pieces)};
  call->parallel_for(call, ceil_div(items, work.piece_items), run_pieces, &work);
}

void tsv_cpu_parallel(const tsv_call *call, int64_t items, int64_t item_bytes, tsv_task task,
                      void *arg) {
  int64_t bytes;
  if (__builtin_mul_overflow(items, item_bytes, &bytes)) bytes = INT64_MAX;
  if (items > 1 && tsv_cpu_threads_for(call, bytes) > 1)
    share_out(call, items, bytes, task, arg);
  else if (items > 0)
    run_in_default_mode(task, 0, items, arg);
}
