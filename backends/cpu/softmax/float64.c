#define REAL_BITS 64

#include "softmax/log_prob.h"
#include "softmax/softmax.h"

const softmax_visitors ISA(float64_softmax) = {
    log_softmax,     log_softmax_grad,    softmax, softmax_grad, logsumexp,
    target_log_prob, target_log_prob_grad};
