/* The libFuzzer target. An input is the script of one case of tensieve-check: it chooses the
 * operation, and then every shape, layout, option and piece of damage. A third of the cases are
 * valid calls, and the rest are hostile ones. */
#include "check/case.h"

#include <stdio.h>
#include <stdlib.h>

/* Most cases are small, so that there are many. A few have work enough to cut among threads. */
enum { SMALL_ARENA = 96 << 10, LARGE_ARENA = 1 << 20, LARGE_ODDS = 32 };

static struct {
  const suite *suite;
  const regime *regime;
} choices[256];
static int choice_count;

static void add_choices(const suite *family) {
  for (const suite *s = family; s->operation; s++)
    for (const regime *r = s->regimes; r->name; r++) {
      if (r->cost >= LARGE) continue;
      if (choice_count == LENGTH(choices)) abort();
      choices[choice_count].suite = s;
      choices[choice_count++].regime = r;
    }
}

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  (void)argc, (void)argv;
  if (open_arena((DLDevice){kDLCPU, 0}) != TSV_OK) abort();
  add_choices(copy_suites);
  add_choices(mask_suites);
  add_choices(index_suites);
  add_choices(softmax_suites);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  script = (script_bytes){data, size};
  random_state = 0; /* for an input too short to hold a seed */
  random_state = chosen_flags();

  arena.limit = below(LARGE_ODDS) == 1 ? LARGE_ARENA : SMALL_ARENA;
  const bool valid = one_in(3);
  const int64_t chosen = below(choice_count);
  const suite *s = valid ? choices[chosen].suite : hostile_suites;
  const regime *r = valid ? choices[chosen].regime : s->regimes;
  const int round = (int)below(r->rounds);
  const type_kind *kind = any_kind(s->kinds);
  begin_report(s->operation, NULL);
  reset_tensors();
  const outcome result = run_case(s, r, kind, round);
  if (result == PASSED || result == SKIPPED) return 0;
  print_failure(true);
  fflush(stdout);
  abort();
}
