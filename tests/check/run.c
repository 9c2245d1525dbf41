#include "run.h"

#include "arena.h"
#include "context.h"
#include "outside.h"
#include "report.h"
#include "verify.h"

#include <inttypes.h>
#include <stdio.h>

typedef enum run_kind {
  NOT_STARTED,
  DEFAULTS,
  OWN_SCRATCH,
  FEW_THREADS,
  MANY_THREADS,
  SCARCE_SCRATCH,
  FINISHED
} run_kind;

static struct case_state {
  run_kind kind;
  bool once;
  bool accepted;                 /* the reference has been consulted */
  int requests, starved_request; /* for scratch; each in turn gets none */
  tsv_status fault;
  char fault_words[24];
} state;

static struct run_state {
  tsv_context context;
  bool flush;
  int calls; /* that succeeded */
  bool refused, starved;
} run;

const tsv_context *context(void) { return state.kind == DEFAULTS ? NULL : &run.context; }

void run_only_once(void) { state.once = true; }

/* ---- The images ------------------------------------------------------------------------------ */

/* An accelerator has its own image; only the tensors on the host lie in that one. */
static void copy_host_tensors(char *to, const char *from) {
  enum { MARGIN = 128 };
  for (const tensor *t = tensors; t < tensors + tensor_count && !on_cpu(); t++)
    if (t->layout & ON_HOST)
      memcpy(to + t->begin - MARGIN, from + t->begin - MARGIN,
             (size_t)(t->end - t->begin + 2 * MARGIN));
}

void hand_over_arena(void) {
  seal_inputs();
  upload_arena();
  copy_host_tensors(arena.host, arena.initial);
  load_stretched();
  forbid_arena();
  for (const tensor *t = tensors; t < tensors + tensor_count; t++) {
    if (t->is_scalar) continue;
    ref_tensor elements = in_image(t, arena.host);
    allow_elements(&elements, t->begin, t->end);
  }
}

void take_back_arena(void) {
  allow_arena();
  store_stretched();
  download_arena();
  copy_host_tensors(arena.found, arena.host);
}

/* ---- Statuses -------------------------------------------------------------------------------- */

void expect_fault_with(tsv_status status, const char *words) {
  state.fault = status;
  snprintf(state.fault_words, sizeof state.fault_words, "%s", words);
  note("bad data: error %d should name \"%s\"", status, words);
}

void expect_fault(tsv_status status, int64_t value) {
  char digits[sizeof state.fault_words];
  snprintf(digits, sizeof digits, "%" PRId64, value);
  expect_fault_with(status, digits);
}

void refuse(tsv_status status, tsv_status wanted, const char *words) {
  if (status == TSV_OK) fail("no error, where error %d should name \"%s\"", wanted, words);
  if (status != wanted && status == TSV_ERROR_UNSUPPORTED) skip("%s", tsv_last_error());
  if (status != wanted || !strstr(tsv_last_error(), words))
    fail("error %d, \"%s\", where error %d should name \"%s\"", status, tsv_last_error(), wanted,
         words);
}

/* Only the calls that make scans and plans may have come before, or outputs are written already. */
static void check_nothing_written(void) {
  int preparations = 0;
  for (const tensor *t = tensors; t < tensors + tensor_count; t++)
    preparations += t->role == OPAQUE;
  if (run.calls > preparations) return;
  take_back_arena();
  compare_arena(arena.initial);
}

bool submit(tsv_status status) {
  if (run.starved) return false;
  if (status == TSV_OK) {
    run.calls++;
  } else if (status == TSV_ERROR_UNSUPPORTED) {
    if (state.kind != NOT_STARTED) check_nothing_written();
    skip("%s", tsv_last_error());
  } else if (status == TSV_ERROR_MEMORY && state.once) {
    skip("%s", tsv_last_error());
  } else if (status == TSV_ERROR_MEMORY && state.kind == SCARCE_SCRATCH) {
    run.starved = true;
    check_nothing_written();
  } else {
    if (state.fault == TSV_OK) fail("error %d: %s", status, tsv_last_error());
    refuse(status, state.fault, state.fault_words);
    run.refused = true;
  }
  return status == TSV_OK;
}

static void check_late_status(tsv_status late) {
  if (state.fault == TSV_OK || run.refused) {
    if (late != TSV_OK) fail("late error %d: %s", late, tsv_last_error());
    return;
  }
  if (on_cpu()) fail("the call was not refused");
  refuse(late, state.fault, state.fault_words);
  if (tsv_poll(context(), arena.device) != TSV_OK) fail("the fault was reported twice");
}

/* ---- Runs ------------------------------------------------------------------------------------ */

static bool is_due(run_kind kind) {
  if (state.once) return kind == OWN_SCRATCH;
  switch (kind) {
  case FEW_THREADS:
  case MANY_THREADS: return on_cpu();
  case SCARCE_SCRATCH: return state.starved_request < state.requests;
  default: return true;
  }
}

static void start_run(run_kind kind) {
  hand_over_arena();
  run = (struct run_state){.context = {.struct_size = sizeof run.context},
                           .flush = kind == OWN_SCRATCH || kind == FEW_THREADS};
  switch (kind) {
  case OWN_SCRATCH:
    /* An accelerator's allocations are slow. */
    if (on_cpu() || state.once || one_in(8)) use_own_scratch(&run.context, 0);
    note("now with flush-to-zero%s", run.context.scratch_alloc ? " and junk in the scratch" : "");
    break;
  case FEW_THREADS:
  case MANY_THREADS:
    use_own_executor(&run.context, run.flush ? PICK(int64_t, 1, 3) : PICK(int64_t, 7, 64));
    note("now cut for %" PRId64 " threads, %s flush-to-zero", run.context.threads,
         run.flush ? "with" : "without");
    break;
  case SCARCE_SCRATCH:
    use_own_scratch(&run.context, ++state.starved_request);
    note("now without block %d of the scratch, so that nothing may be written",
         state.starved_request);
    break;
  default: break;
  }
  set_flush_to_zero(run.flush);
}

static void finish_run(void) {
  if (set_flush_to_zero(false) != run.flush) fail("the call changed the flush-to-zero mode");
  if (reclaim_scratch() > 0) fail("the call did not free its scratch as it allocated it");
  tsv_status late = tsv_synchronize(context(), arena.device);
  if (late == TSV_ERROR_RUNTIME) give_up("%s", tsv_last_error());
  take_back_arena();
  if (run.starved) return;
  check_late_status(late);
  if (!state.accepted && !run.refused) accept_results();
  state.accepted = true;
  compare_arena(run.refused ? arena.initial : arena.expected);
}

bool next_run(void) {
  if (state.kind != NOT_STARTED) finish_run();
  if (state.kind == OWN_SCRATCH) state.requests = scratch_used.requests;
  if (state.kind != SCARCE_SCRATCH) state.kind++;
  for (; state.kind < FINISHED; state.kind++) {
    if (!is_due(state.kind)) continue;
    start_run(state.kind);
    return true;
  }
  return false;
}

void reset_runs(bool ended_early) {
  state = (struct case_state){0};
  run = (struct run_state){0};
  scratch_used = (scratch_record){0};
  if (ended_early) {
    set_flush_to_zero(false);
    (void)tsv_synchronize(NULL, arena.device);
    reclaim_scratch();
    allow_arena();
  }
  free_outside();
}
