#include "run.h"

#include "arena.h"
#include "context.h"
#include "report.h"
#include "verify.h"

#include <inttypes.h>
#include <stdio.h>

enum { DEFAULTS, OWN_SCRATCH, FEW_THREADS, MANY_THREADS, RUNS };

static struct run_state {
  int started; /* how many runs */
  tsv_context context;
  bool flush;
  tsv_status fault;
  char fault_value[24];
  bool refused;
} run;

const tsv_context *context(void) { return run.started > 1 ? &run.context : NULL; }

void expect_fault(tsv_status status, int64_t value) {
  run.fault = status;
  snprintf(run.fault_value, sizeof run.fault_value, "%" PRId64, value);
  note("bad data: error %d should name %s", status, run.fault_value);
}

void refuse(tsv_status status, tsv_status wanted, const char *words) {
  if (status == TSV_OK) fail("no error, where error %d should name \"%s\"", wanted, words);
  if (status != wanted && status == TSV_ERROR_UNSUPPORTED) skip("%s", tsv_last_error());
  if (status != wanted || !strstr(tsv_last_error(), words))
    fail("error %d, \"%s\", where error %d should name \"%s\"", status, tsv_last_error(), wanted,
         words);
}

bool submit(tsv_status status) {
  if (status == TSV_OK) return true;
  if (status == TSV_ERROR_UNSUPPORTED) skip("%s", tsv_last_error());
  if (run.fault == TSV_OK) fail("error %d: %s", status, tsv_last_error());
  refuse(status, run.fault, run.fault_value);
  run.refused = true;
  return false;
}

/* Accelerators read their own image; only the tensors on the host need that one. */
static void copy_host_tensors(char *to, const char *from) {
  enum { MARGIN = 128 };
  for (const tensor *t = tensors; t < tensors + tensor_count && !on_cpu(); t++)
    if (t->layout & ON_HOST)
      memcpy(to + t->begin - MARGIN, from + t->begin - MARGIN,
             (size_t)(t->end - t->begin + 2 * MARGIN));
}

static void start_run(int kind) {
  seal_inputs();
  upload_arena();
  copy_host_tensors(arena.host, arena.initial);
  forbid_arena();
  for (const tensor *t = tensors; t < tensors + tensor_count; t++) {
    if (t->is_scalar) continue;
    ref_tensor elements = in_image(t, arena.host);
    allow_elements(&elements, t->begin, t->end);
  }

  run.refused = false;
  run.context = (tsv_context){.struct_size = sizeof run.context};
  /* An accelerator's allocations are slow. */
  if (kind == OWN_SCRATCH && (on_cpu() || one_in(8))) use_own_scratch(&run.context);
  if (kind == FEW_THREADS) use_own_executor(&run.context, PICK(int64_t, 1, 3));
  if (kind == MANY_THREADS) use_own_executor(&run.context, PICK(int64_t, 7, 64));
  run.flush = kind == OWN_SCRATCH || kind == FEW_THREADS;
  if (kind != DEFAULTS)
    note("run %d was right; run %d has threads = %" PRId64 "%s%s", kind, kind + 1,
         run.context.threads, run.flush ? ", flush-to-zero" : "",
         run.context.scratch_alloc ? ", junk in its scratch" : "");
  set_flush_to_zero(run.flush);
}

static void collect_late_fault(void) {
  tsv_status late = tsv_synchronize(context(), arena.device);
  if (late == TSV_ERROR_RUNTIME) give_up("%s", tsv_last_error());
  if (run.fault == TSV_OK || run.refused) {
    if (late != TSV_OK) fail("late error %d: %s", late, tsv_last_error());
    return;
  }
  if (on_cpu()) fail("the call was not refused");
  refuse(late, run.fault, run.fault_value);
  if (tsv_poll(context(), arena.device) != TSV_OK) fail("the fault was reported twice");
}

static void finish_run(void) {
  if (set_flush_to_zero(false) != run.flush) fail("the call changed the flush-to-zero mode");
  if (reclaim_scratch() > 0) fail("the call did not free its scratch as it allocated it");
  collect_late_fault();
  allow_arena();
  download_arena();
  copy_host_tensors(arena.found, arena.host);
  if (run.started == 1 && !run.refused) accept_results();
  compare_arena(run.refused ? arena.initial : arena.expected);
}

bool next_run(void) {
  if (run.started > 0) finish_run();
  if (run.started == (on_cpu() ? RUNS : OWN_SCRATCH + 1)) return false;
  start_run(run.started++);
  return true;
}

void reset_runs(bool ended_early) {
  run = (struct run_state){0};
  if (!ended_early) return;
  set_flush_to_zero(false);
  (void)tsv_synchronize(NULL, arena.device);
  reclaim_scratch();
  allow_arena();
}
