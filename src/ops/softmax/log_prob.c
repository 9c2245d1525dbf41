#include "core/layout.h"
#include "ops/arguments.h"
#include "ops/overlap.h"
#include "ops/steps.h"

enum { STATS = 3 };

/* The inputs that both directions have come first. In the gradient, LOG_PROB and ENTROPY are the
 * upstream gradients. */
enum { LOGITS, MASK, TARGET, TEMPERATURE, LOG_PROB, ENTROPY, ROW_STATS, LOGITS_GRAD, OPERANDS };

/* Once checked, a view with one value a row gets a last axis of 1, to line up with the logits. */
typedef struct arguments {
  tsv_log_prob_options options;
  view of[OPERANDS];
  view rows; /* the logits' shape, less the last axis */
  dtype_set computing;
} arguments;

/* A plan and all that it points to. The arguments are read in a function of their own, so that
 * their 6 KB of views have left the stack when the kernel runs. */
typedef struct kernel_call {
  bool wanted;
  tsv_log_prob_plan plan;
  layout axes;
  scalar temperature;
} kernel_call;

static bool is_positive_and_finite(const scalar *value, tsv_dtype dtype) {
  /* By the bits, so that a flush-to-zero mode has no say: they rise with the value. */
  if (dtype == TSV_FLOAT32) return value->bits32 > 0 && value->bits32 < UINT32_C(0xff) << 23;
  return value->bits64 > 0 && value->bits64 < UINT64_C(0x7ff) << 52;
}

static tsv_status read_temperature(operation *op, arguments *args, scalar *value) {
  static const scalar float32_one = {.float32 = 1}, float64_one = {.float64 = 1};
  const DLTensor *given = args->options.temperature;
  const tsv_dtype dtype = computing_type(args->of[LOGITS].dtype);
  view *temperature = &args->of[TEMPERATURE];
  if (!given) {
    tsv_immediate_view(temperature, dtype, dtype == TSV_FLOAT32 ? &float32_one : &float64_one);
    return TSV_OK;
  }
  if (!is_scalar(given)) {
    TSV_TRY(tsv_input(op, "temperature", given, args->computing, temperature));
    TSV_TRY(tsv_check_broadcast(op, temperature, &args->rows));
    append_unit_axis(temperature);
    return TSV_OK;
  }
  TSV_TRY(tsv_scalar_input(op, "temperature", given, MOVED_TYPES & ~COMPLEX_TYPES, dtype, value));
  tsv_immediate_view(temperature, dtype, value);
  if (is_positive_and_finite(value, dtype)) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "temperature is %g as %s; it must be positive and finite",
                dtype == TSV_FLOAT32 ? (double)value->float32 : value->float64,
                tsv_dtype_name(dtype));
}

static tsv_status check_one_a_row(const operation *op, const arguments *args, view *tensor) {
  if (!tensor->present) return TSV_OK;
  TSV_TRY(tsv_check_shape(op, tensor, args->rows.rank, args->rows.shape));
  append_unit_axis(tensor);
  return TSV_OK;
}

static tsv_status read_shared(operation *op, const DLTensor *logits_tensor, const DLTensor *target,
                              const tsv_log_prob_options *options, arguments *args,
                              scalar *temperature) {
  view *logits = &args->of[LOGITS];
  TSV_TRY(
      read_struct(op->call.operation, "options", options, &args->options, sizeof args->options));
  TSV_TRY(tsv_input(op, "logits", logits_tensor, SOFTMAX_TYPES, logits));
  TSV_TRY(tsv_optional_input(op, "mask", args->options.mask, MASK_TYPES, &args->of[MASK]));
  TSV_TRY(tsv_check_broadcast(op, &args->of[MASK], logits));
  args->computing = ONLY(computing_type(logits->dtype));

  tsv_immediate_view(&args->rows, logits->dtype, NULL);
  args->rows.name = "the rows";
  TSV_TRY(tsv_set_shape(op->call.operation, &args->rows, logits->rank ? logits->rank - 1 : 0,
                        logits->shape));
  TSV_TRY(tsv_optional_input(op, "target", target, INDEX_TYPES, &args->of[TARGET]));
  TSV_TRY(check_one_a_row(op, args, &args->of[TARGET]));
  return read_temperature(op, args, temperature);
}

static tsv_status check_row_values(const operation *op, arguments *args) {
  if (args->of[LOG_PROB].present != args->of[TARGET].present)
    return REFUSE(op, TSV_ERROR_VALUE, "target and %s must be given together",
                  args->of[LOG_PROB].name);
  TSV_TRY(check_one_a_row(op, args, &args->of[LOG_PROB]));
  TSV_TRY(check_one_a_row(op, args, &args->of[ENTROPY]));
  int64_t shape[TSV_MAX_PLAN_RANK];
  for (int axis = 0; axis <= args->rows.rank; axis++)
    shape[axis] = axis < args->rows.rank ? args->rows.shape[axis] : STATS;
  return tsv_check_shape(op, &args->of[ROW_STATS], args->rows.rank + 1, shape);
}

static void make_plan(arguments *args, kernel_call *call) {
  view *logits = &args->of[LOGITS];
  if (args->rows.count == 0) return;
  if (logits->rank == 0) append_unit_axis(logits);
  const view *views[OPERANDS];
#pragma GCC unroll 8
  for (int k = 0; k < OPERANDS; k++)
    views[k] = &args->of[k];
  const layout_rules rules = {.has_axis = true, .axis = logits->rank - 1, .keep_order = true};
  layout *axes = &call->axes;
  tsv_lay_out(axes, logits, rules, OPERANDS, views);
  call->wanted = true;
  call->plan = (tsv_log_prob_plan){.struct_size = sizeof call->plan,
                                   .rank = axes->rank,
                                   .dtype = logits->dtype,
                                   .shape = axes->shape,
                                   .logits = axes->operands[LOGITS],
                                   .mask = axes->operands[MASK],
                                   .target = axes->operands[TARGET],
                                   .temperature = axes->operands[TEMPERATURE],
                                   .log_prob = axes->operands[LOG_PROB],
                                   .entropy = axes->operands[ENTROPY],
                                   .stats = axes->operands[ROW_STATS],
                                   .logits_grad = axes->operands[LOGITS_GRAD],
                                   .ignore_index = args->options.ignore_index,
                                   .vocab_start = args->options.vocab_start,
                                   .target_dtype = args->of[TARGET].dtype};
}

/* Runs the kernel if `prepared` is TSV_OK and there is work for it, and ends the operation. */
INLINED tsv_status finish(operation *op, tsv_status prepared, tsv_kernel kernel,
                          const kernel_call *call) {
  const bool runs = prepared == TSV_OK && call->wanted;
  return tsv_end(op, runs ? run_kernel(op, kernel, call->plan.dtype, &call->plan) : prepared);
}

__attribute__((noinline)) static tsv_status
prepare_forward(operation *op, const DLTensor *logits, const DLTensor *target,
                const tsv_log_prob_options *options, const DLTensor *log_prob,
                const DLTensor *entropy, const DLTensor *stats, kernel_call *call) {
  arguments args;
  view *of = args.of;
  call->wanted = false;
  TSV_TRY(read_shared(op, logits, target, options, &args, &call->temperature));
  TSV_TRY(tsv_optional_output(op, "log_prob", log_prob, args.computing, &of[LOG_PROB]));
  TSV_TRY(tsv_optional_output(op, "entropy", entropy, args.computing, &of[ENTROPY]));
  TSV_TRY(tsv_optional_output(op, "stats", stats, args.computing, &of[ROW_STATS]));
  tsv_absent_view(&of[LOGITS_GRAD]);
  TSV_TRY(tsv_check_unset(op, "vocab_start", args.options.vocab_start));
  TSV_TRY(check_row_values(op, &args));
  if (!of[LOG_PROB].present && !of[ENTROPY].present && !of[ROW_STATS].present) return TSV_OK;

  for (int output = LOG_PROB; output <= ROW_STATS; output++) {
    if (!of[output].present) continue;
    for (int other = LOG_PROB; other < output; other++)
      TSV_TRY(tsv_check_apart(op, &of[other], &of[output]));
#pragma GCC unroll 8
    for (int input = LOGITS; input < LOG_PROB; input++)
      TSV_TRY(separate(op, &of[input], &of[output]));
  }
  make_plan(&args, call);
  return TSV_OK;
}

tsv_status tsv_target_log_prob(const tsv_context *context, const DLTensor *logits,
                               const DLTensor *target, const tsv_log_prob_options *options,
                               const DLTensor *log_prob, const DLTensor *entropy,
                               const DLTensor *stats) {
  operation op;
  kernel_call call;
  TSV_TRY(tsv_begin(&op, "target_log_prob", context));
  const tsv_status prepared =
      prepare_forward(&op, logits, target, options, log_prob, entropy, stats, &call);
  return finish(&op, prepared, TSV_KERNEL_TARGET_LOG_PROB, &call);
}

__attribute__((noinline)) static tsv_status
prepare_backward(operation *op, const DLTensor *log_prob_grad, const DLTensor *entropy_grad,
                 const DLTensor *logits, const DLTensor *target, const DLTensor *stats,
                 const tsv_log_prob_options *options, const DLTensor *logits_grad,
                 kernel_call *call) {
  arguments args;
  view *of = args.of, *out = &of[LOGITS_GRAD];
  call->wanted = false;
  TSV_TRY(read_shared(op, logits, target, options, &args, &call->temperature));
  TSV_TRY(tsv_optional_input(op, "log_prob_grad", log_prob_grad, args.computing, &of[LOG_PROB]));
  TSV_TRY(tsv_optional_input(op, "entropy_grad", entropy_grad, args.computing, &of[ENTROPY]));
  TSV_TRY(tsv_input(op, "stats", stats, args.computing, &of[ROW_STATS]));
  TSV_TRY(tsv_output(op, "logits_grad", logits_grad, ONLY(of[LOGITS].dtype), out));
  TSV_TRY(check_row_values(op, &args));
  TSV_TRY(tsv_check_shape(op, out, of[LOGITS].rank, of[LOGITS].shape));
  const int64_t *vocab_start = args.options.vocab_start;
  if (vocab_start && *vocab_start < 0)
    return REFUSE(op, TSV_ERROR_VALUE, "vocab_start is %lld; it must be 0 or more",
                  (long long)*vocab_start);
  if (!of[LOG_PROB].present && !of[ENTROPY].present) return tsv_run_zero(op, out);

  TSV_TRY(separate_unless_same(op, &of[LOGITS], out));
  for (int input = MASK; input < LOGITS_GRAD; input++)
    TSV_TRY(separate(op, &of[input], out));
  make_plan(&args, call);
  return TSV_OK;
}

tsv_status tsv_target_log_prob_grad(const tsv_context *context, const DLTensor *log_prob_grad,
                                    const DLTensor *entropy_grad, const DLTensor *logits,
                                    const DLTensor *target, const DLTensor *stats,
                                    const tsv_log_prob_options *options,
                                    const DLTensor *logits_grad) {
  operation op;
  kernel_call call;
  TSV_TRY(tsv_begin(&op, "target_log_prob_grad", context));
  const tsv_status prepared = prepare_backward(&op, log_prob_grad, entropy_grad, logits, target,
                                               stats, options, logits_grad, &call);
  return finish(&op, prepared, TSV_KERNEL_TARGET_LOG_PROB_GRAD, &call);
}
