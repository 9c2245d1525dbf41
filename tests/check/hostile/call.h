/* Hostile calls. A case drafts a valid call of any operation, and then damages its descriptors, its
 * options, its context or the bytes of its tensors. */
#ifndef CHECK_HOSTILE_CALL_H
#define CHECK_HOSTILE_CALL_H

#include "check/case.h"

/* An operation's tensors, in the order in which they are drafted. */
typedef enum slot {
  X,
  MASK,
  SECOND, /* a source or an upstream gradient */
  THIRD,
  STATS,
  INDEX, /* or a plan, or the targets */
  VALUE, /* or alpha, or the temperature */
  SCAN,
  OUT,
  SECOND_OUT,
  THIRD_OUT,
  SLOTS
} slot;

/* What a valid argument looks like. */
typedef enum form {
  UNUSED,
  WHOLE,   /* of the problem's shape */
  PARTIAL, /* broadcasts with the mask to that shape */
  PACKED,  /* as long as the mask's count */
  TABLE,   /* what the indices point into */
  ROWS,
  REDUCED, /* one value for each row along the axis */
  ROW_STATS,
  TRUTHS,
  INDICES,
  INDICES_OR_PLAN,
  TARGETS,
  SCALAR,
  SCALAR_OR_PARTIAL,
  FACTOR, /* a real scalar */
  FACTOR_OR_ROWS,
  TOTAL, /* a 0-D int64 */
  SCAN_BYTES,
  PLAN_BYTES,
  OPTIONAL = 1 << 8
} form;

typedef struct argument {
  tensor *t; /* NULL if absent */
  DLTensor given;
  int64_t shape[REF_MAX_RANK + 1], strides[REF_MAX_RANK + 1];
} argument;

/* A struct that begins with its size may claim another, and have bytes after its own. */
typedef struct struct_claim {
  bool absent;
  int64_t extra_bytes;
  char filler;
} struct_claim;

typedef struct hostile_call {
  const struct signature *signature;
  argument of[SLOTS];
  int axis, negative;
  bool padded, ignores, sharded;
  int64_t size, ignore_index, vocab_start;
  tsv_context context;
  struct_claim context_claim, options_claim;
  int64_t answer; /* of a call that returns a count or a length */
} hostile_call;

/* What the library gets, each part in a heap block of just its size. */
typedef struct handed_call {
  const hostile_call *call;
  const tsv_context *context;
  const DLTensor *of[SLOTS];
  int64_t *answer;
} handed_call;

typedef struct signature {
  const char *name;
  tsv_status (*invoke)(const handed_call *h);
  void (*reference)(const hostile_call *c); /* optional: without it, any result is accepted */
  const type_kind *kinds;
  unsigned forms[SLOTS];
} signature;

extern const signature signatures[];
enum { SIGNATURES = 28 };

void draft_call(hostile_call *c, problem *p);
void damage_call(hostile_call *c);

/* Hands the call over, invokes it, and frees what was handed. */
tsv_status make_call(hostile_call *c);

/* Hands over `options`, which begin with their size, as the call claims them to be. */
const void *hand_options(const handed_call *h, const void *options);

#endif
