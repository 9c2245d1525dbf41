/* The log-probabilities of targets. */
#include "extension.h"

/* `storage`, now holding the parameter's value, or NULL for None. */
static const int64_t *optional_integer(py_call *call, int parameter, int64_t *storage) {
  if (!py_given(call, parameter)) return NULL;
  *storage = py_integer(call, parameter);
  return storage;
}

/* Reads mask, temperature and ignore_index, which follow each other from the parameter `mask`. */
static tsv_log_prob_options log_prob_options(py_call *call, const DLTensor *logits, int mask,
                                             int64_t *ignore_index) {
  tsv_log_prob_options options = {.struct_size = sizeof options};
  options.mask = py_optional_tensor(call, mask);
  options.temperature = py_number_or_tensor(call, mask + 1, py_computing_type(logits), logits);
  options.ignore_index = optional_integer(call, mask + 2, ignore_index);
  return options;
}

OPERATION(
    target_log_prob,
    "logits, target, *, mask=None, temperature=1, ignore_index=None, entropy=False, out=None",
    "For each row of the last axis, the log-softmax of `logits / temperature` at `target`.\n\n"
    "Returns `LogProbs(log_prob, entropy, stats)`, in float32 (float64 for such logits),\n"
    "from one pass over the logits. `target` has one integer a row, or is None for no\n"
    "`log_prob`. Places where `mask` is true are left out. `temperature` is a positive\n"
    "number, or a tensor that broadcasts to the rows. A row whose target is `ignore_index`\n"
    "is not read, and gives zeros.") {
  enum { LOGITS, TARGET, MASK, TEMPERATURE, IGNORE_INDEX, ENTROPY };
  const DLTensor *logits = py_tensor(call, LOGITS);
  const DLTensor *target = py_given(call, TARGET) ? py_integers(call, TARGET) : NULL;
  int64_t ignore_index;
  const tsv_log_prob_options options = log_prob_options(call, logits, MASK, &ignore_index);
  const bool with_entropy = py_flag(call, ENTROPY);

  py_expect_results(call, 3);
  call->result_type = py_log_probs_type;
  const tsv_dtype dtype = py_computing_type(logits);
  py_shape shape = py_shape_of(logits);
  if (shape.rank > 0) shape.rank--;
  const DLTensor *log_prob =
      target || py_supplied(call, 0) ? py_result(call, 0, &shape, dtype) : NULL;
  const DLTensor *entropy =
      with_entropy || py_supplied(call, 1) ? py_result(call, 1, &shape, dtype) : NULL;
  shape.extents[shape.rank++] = 3;
  const DLTensor *stats = py_result(call, 2, &shape, dtype);
  if (py_begin(call))
    py_end(call,
           tsv_target_log_prob(&call->context, logits, target, &options, log_prob, entropy, stats));
}

OPERATION(target_log_prob_grad,
          "log_prob_grad, logits, target, stats, *, entropy_grad=None, mask=None, temperature=1, "
          "ignore_index=None, vocab_start=None, out=None",
          "The gradient of `target_log_prob`'s logits, in their type.\n\n"
          "`log_prob_grad` and `target` may both be None. `entropy_grad` needs `stats` that were\n"
          "made with the entropy. For one shard of a vocabulary, pass the merged `stats` and the\n"
          "shard's first column as `vocab_start`. `out` may be `logits`.") {
  enum { GRAD, LOGITS, TARGET, STATS, ENTROPY_GRAD, MASK, TEMPERATURE, IGNORE_INDEX, VOCAB_START };
  const DLTensor *log_prob_grad = py_optional_tensor(call, GRAD);
  const DLTensor *logits = py_tensor(call, LOGITS);
  const DLTensor *target = py_given(call, TARGET) ? py_integers(call, TARGET) : NULL;
  const DLTensor *stats = py_tensor(call, STATS);
  const DLTensor *entropy_grad = py_optional_tensor(call, ENTROPY_GRAD);
  int64_t ignore_index, vocab_start;
  tsv_log_prob_options options = log_prob_options(call, logits, MASK, &ignore_index);
  options.vocab_start = optional_integer(call, VOCAB_START, &vocab_start);
  const py_shape shape = py_shape_of(logits);
  const DLTensor *out = py_result(call, 0, &shape, py_dtype_of(logits));
  if (py_begin(call))
    py_end(call, tsv_target_log_prob_grad(&call->context, log_prob_grad, entropy_grad, logits,
                                          target, stats, &options, out));
}

py_operation *const py_log_prob_operations[] = {&target_log_prob_operation,
                                                &target_log_prob_grad_operation, NULL};
