/* Runs a case's calls several times, and checks the whole arena after each:
 *
 *     ref_copy(initial(source), expected(out));
 *     while (next_run())
 *       submit(tsv_copy(context(), live(source), live(out)));
 *
 * The first run is held to the reference. The others change the threads, the scratch and the
 * flush-to-zero mode, and must give the first one's bits. Then each allocation of scratch fails in
 * turn, and the call must write nothing. */
#ifndef CHECK_RUN_H
#define CHECK_RUN_H

#include "tensor.h"

bool next_run(void);
const tsv_context *context(void);

/* For a case that takes long: only the run with the case's own scratch. It is skipped if the device
 * has no room for that. */
void run_only_once(void);

/* Takes a call's status. False if the call was rightly refused. */
bool submit(tsv_status status);

/* The case's data is bad, and the error must name `value`. The CPU must refuse the call and write
 * nothing. An accelerator may instead write the expected result and report the fault late. */
void expect_fault(tsv_status status, int64_t value);
void expect_fault_with(tsv_status status, const char *words);

/* Takes the status of a call that any device must refuse at once, with `words` in its message. */
void refuse(tsv_status status, tsv_status wanted, const char *words);

/* What each run begins and ends with, for a case that makes its own. */
void hand_over_arena(void);
void take_back_arena(void);

/* Puts back whatever a case, ended early or not, has changed. */
void reset_runs(bool ended_early);

#endif
