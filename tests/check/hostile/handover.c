/* Each array and struct goes to the library in a heap block of just the size that the call claims
 * for it, so that AddressSanitizer sees a read past its end. */
#include "call.h"

#include <stdlib.h>

/* A struct that claims more than this lies, and must be refused by its size alone. */
enum { LARGEST_STRUCT = 1 << 16 };

static void *blocks[3 * SLOTS + 2];
static int block_count;

static void *hand(const void *bytes, size_t known, size_t size, char filler) {
  char *block = blocks[block_count++] = malloc(size > 0 ? size : 1);
  if (!block) give_up("out of memory");
  memset(block, filler, size);
  return memcpy(block, bytes, known < size ? known : size);
}

static const void *hand_struct(const void *fields, struct_claim claim) {
  if (claim.absent) return NULL;
  const size_t known = *(const size_t *)fields, claimed = known + (size_t)claim.extra_bytes;
  const bool backed = claimed >= sizeof claimed && claimed <= LARGEST_STRUCT;
  size_t *block = hand(fields, known, backed ? claimed : sizeof claimed, claim.filler);
  *block = claimed;
  return block;
}

const void *hand_options(const handed_call *h, const void *options) {
  return hand_struct(options, h->call->options_claim);
}

static const DLTensor *hand_tensor(const argument *a) {
  if (!a->t) return NULL;
  DLTensor *copy = hand(&a->given, sizeof *copy, sizeof *copy, 0);
  const bool backed = copy->ndim > 0 && copy->ndim <= LENGTH(a->shape);
  const size_t bytes = backed ? (size_t)copy->ndim * sizeof(int64_t) : 0;
  if (copy->shape) copy->shape = hand(a->shape, bytes, bytes, 0);
  if (copy->strides) copy->strides = hand(a->strides, bytes, bytes, 0);
  return copy;
}

tsv_status make_call(hostile_call *c) {
  handed_call h = {c, hand_struct(&c->context, c->context_claim), .answer = &c->answer};
  for (slot s = X; s < SLOTS; s++)
    h.of[s] = hand_tensor(&c->of[s]);
  const tsv_status status = c->signature->invoke(&h);
  while (block_count > 0)
    free(blocks[--block_count]);
  return status;
}
