/* A route is one call of the library and its record for a framework's autograd, with no Python
 * frame; tensieve/_route.py describes it. The framework's functions are handed in, not linked. */
#ifndef TENSIEVE_PYTHON_ROUTE_H
#define TENSIEVE_PYTHON_ROUTE_H

#include "../extension.h"

/* The bits of a `Role`. */
enum {
  SOURCE = 1 << 0,
  SAVED = 1 << 1,
  NOTED = 1 << 2,
  SHAPE_NOTED = 1 << 3,
  TYPE_NOTED = 1 << 4,
  BOOLEAN = 1 << 5,
  SCALAR = 1 << 6,
  BESIDE_FIRST = 1 << 7,
  CONSTANT = 1 << 8,
  APART_FROM_FIRST = 1 << 9,
  EXTENTS = 1 << 10,
  CAST_BY_AMP = 1 << 11,
  FILL_NUMBER = 1 << 12
};

/* The first member of each framework's own struct. */
typedef struct route {
  PyObject *description; /* what the route was made from; the other objects are borrowed from it */
  PyObject *apply;
  const py_operation *operation;
  PyObject *constants[MAX_PARAMETERS];
  int parameters[MAX_PARAMETERS]; /* of each argument */
  int roles[MAX_PARAMETERS];      /* of each parameter */
  int count, saves_result, in_place;
  PyObject *types[TSV_FLOAT8_E5M2 + 1]; /* the framework's, as they are met; owned */
} route;

/* One call along a route. */
typedef struct trip {
  route *route;
  PyObject *const *values;
  PyObject *tensors[MAX_PARAMETERS]; /* each value if it is a tensor, a plan's bytes, or NULL */
  unsigned wanted;                   /* a bit for each argument that is recorded */
  PyObject *result;
  py_call call;
} trip;

#define FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

/* A function whose `self` is a capsule of a new route of `bytes`, which `read` fills in. */
PyObject *route_function(PyMethodDef *method, size_t bytes, bool (*read)(route *),
                         PyObject *description);
/* Takes the operation and the parameters from a `Route`. */
bool route_read(route *r, PyObject *plain);

/* These raise where they return NULL or false. */
bool trip_start(trip *t, PyObject *capsule, PyObject *const *values, Py_ssize_t count);
/* Calls the library, and returns `t->result`. `screen` is shown each tensor argument. */
PyObject *trip_perform(trip *t, void (*screen)(py_call *, int, const DLTensor *));
/* A `screen` that declines the call if `tensor` does not suit the role of `parameter`. */
void trip_check_role(py_call *call, int parameter, const DLTensor *tensor);
void trip_decline(py_call *call);
/* Calls the route's `apply`, whose `forward` must claim the trip. Consumes `inputs`, and returns
 * `t->result`, to whose tensors autograd has attached its node. */
PyObject *trip_record(trip *t, PyObject *inputs);
trip *trip_claim(Py_ssize_t forward_argument_count);
/* The `dtype` of a tensor that the call has read or made. */
PyObject *trip_type(const trip *t, PyObject *tensor);
/* A tuple of what the arguments' roles ask to be noted. */
PyObject *trip_notes(const trip *t);
/* The tensors that they ask to be saved, borrowed, with NULL for a number. Returns how many. */
int trip_saved(const trip *t, PyObject *saved[MAX_PARAMETERS + 1]);

/* Takes over the references in `items`, of which the last is NULL after an error. */
PyObject *route_pack(PyObject *const *items, int count);
/* Sets an attribute, and consumes `value`. An empty tuple is not worth setting. */
bool route_set(PyObject *ctx, const char *name, PyObject **interned, PyObject *value);

static inline const trip *trip_of(const py_call *call) {
  return (const trip *)((const char *)call - offsetof(trip, call));
}

/* The library has just read the tensor, so its framework need not be asked again. */
static inline const DLTensor *trip_view(const trip *t, PyObject *tensor) {
  const py_operand *operand = t->call.operands;
  while (operand->object != tensor)
    operand++;
  return &operand->view;
}

static inline int role_of(const trip *t, int argument) {
  return t->route->roles[t->route->parameters[argument]];
}

/* As py_attribute, with one argument or NULL. */
static inline PyObject *call_method(PyObject *object, const char *name, PyObject **interned,
                                    PyObject *argument) {
  if (!*interned) *interned = PyUnicode_InternFromString(name);
  return *interned ? PyObject_CallMethodObjArgs(object, *interned, argument, NULL) : NULL;
}

/* Consumes `answer`. Gives -1 after an error. */
static inline int is_true(PyObject *answer) {
  const int truth = answer ? PyObject_IsTrue(answer) : -1;
  Py_XDECREF(answer);
  return truth;
}

static inline bool has_type(PyObject *object, PyObject *type) {
  return (PyObject *)Py_TYPE(object) == type;
}

static inline bool is_plain_option(PyObject *value) {
  return value == Py_None || PyLong_CheckExact(value) || PyFloat_CheckExact(value) ||
         PyBool_Check(value);
}

#endif
