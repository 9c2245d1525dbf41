/* What a route of tensieve.paddle shares with its PyLayer. */
#ifndef TENSIEVE_PYTHON_ROUTE_PADDLE_H
#define TENSIEVE_PYTHON_ROUTE_PADDLE_H

#include "route.h"

/* The fields of a `_Paddle`. */
typedef struct paddle {
  PyObject *tensor_type, *parameter_type, *amp_state, *is_grad_enabled, *refusals, *blank;
} paddle;

typedef struct paddle_route {
  route base;
  paddle paddle;
  int may_decline;
} paddle_route;

typedef struct paddle_trip {
  trip base;
  PyObject *outputs[MAX_RESULTS]; /* the results that have a gradient */
  int output_count;
  PyObject *ctx_reference;
} paddle_trip;

static inline const paddle_route *route_of(const trip *t) { return (const paddle_route *)t->route; }

/* Attaches a node to the results of a trip that has been performed, and returns them. */
PyObject *paddle_record(paddle_trip *t);
PyObject *paddle_forward(PyObject *module, PyObject *const *values, Py_ssize_t count);

#endif
