#define REAL_BITS 32

#include "softmax/log_prob.h"
#include "softmax/softmax.h"

const softmax_visitors ISA(float32_softmax) = {
    log_softmax,     log_softmax_grad,    softmax, softmax_grad, logsumexp,
    target_log_prob, target_log_prob_grad};
