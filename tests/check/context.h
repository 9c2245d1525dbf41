/* What a caller can change about a call, none of which may change its result. */
#ifndef CHECK_CONTEXT_H
#define CHECK_CONTEXT_H

#include <tensieve/tensieve.h>

typedef struct scratch_record {
  int requests;
  int64_t bytes;
} scratch_record;

/* What has been asked of the latest allocator. */
extern scratch_record scratch_used;

/* Scratch that comes full of junk. The request numbered `failing`, from 1, gets none. */
void use_own_scratch(tsv_context *context, int failing);

/* Frees what the library did not, and returns how many blocks that was. */
int reclaim_scratch(void);

/* An executor that does the pieces backwards, in ranges of random lengths. */
void use_own_executor(tsv_context *context, int64_t threads);

/* Sets the calling thread's mode for subnormal inputs and results, and returns the old one. */
bool set_flush_to_zero(bool flush);

#endif
