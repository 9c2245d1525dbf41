/* Devices, threads, kernels and plug-ins. */
#include "extension.h"

#include <pthread.h>
#include <stdatomic.h>

/* The accelerators that this process's calls have run on. The count rises only once an entry is
 * whole, so that reading takes no lock. */
static DLDevice used[MAX_DEVICES];
static atomic_int used_count;
static pthread_mutex_t used_lock = PTHREAD_MUTEX_INITIALIZER;

/* A forked child cannot wait for its parent's work, and another thread may have held the lock. */
static void forget_devices(void) {
  used_count = 0;
  pthread_mutex_init(&used_lock, NULL);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_devices); }

static bool is_noted(DLDevice device) {
  for (int i = 0; i < used_count; i++)
    if (py_same_device(used[i], device)) return true;
  return false;
}

void py_note_device(DLDevice device) {
  static pthread_once_t watching = PTHREAD_ONCE_INIT;
  if (is_noted(device)) return;
  pthread_once(&watching, watch_forks);
  pthread_mutex_lock(&used_lock);
  if (!is_noted(device) && used_count < MAX_DEVICES) {
    used[used_count] = device;
    used_count++;
  }
  pthread_mutex_unlock(&used_lock);
}

static bool wait_for(DLDevice device) {
  PyThreadState *thread = PyEval_SaveThread();
  const tsv_status status = tsv_synchronize(NULL, device);
  PyEval_RestoreThread(thread);
  return py_check_queued(status, true);
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *values, PyObject *keywords) {
  const char *name = NULL;
  if (!PyArg_ParseTupleAndKeywords(values, keywords, "|z:synchronize", (char *[]){"device", NULL},
                                   &name))
    return NULL;
  DLDevice device;
  if (name && !(py_check(tsv_device_from_name(name, &device)) && wait_for(device))) return NULL;
  for (int i = 0; !name && i < used_count; i++)
    if (!wait_for(used[i])) return NULL;
  Py_RETURN_NONE;
}

/* Takes over `item`. If that or the append has failed, drops the list and leaves NULL. */
static void append(PyObject **list, PyObject *item) {
  if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
  Py_XDECREF(item);
}

static PyObject *device_descriptions(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  DLDevice devices[MAX_DEVICES];
  const int count = tsv_devices(devices, MAX_DEVICES);
  PyObject *list = PyList_New(0);
  for (int i = 0; list && i < count && i < MAX_DEVICES; i++)
    append(&list,
           Py_BuildValue("ss", tsv_device_name(devices[i]), tsv_device_description(devices[i])));
  return list;
}

static PyObject *backend_problems(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  PyObject *list = PyList_New(0);
  for (int backend = 0; list && tsv_backend_name(backend); backend++)
    if (tsv_backend_problem(backend))
      append(&list, Py_BuildValue("ss", tsv_backend_name(backend), tsv_backend_problem(backend)));
  return list;
}

static PyObject *types_of_kernel(DLDevice device, int kernel) {
  PyObject *list = PyList_New(0);
  for (tsv_dtype dtype = TSV_BOOL; list && tsv_dtype_name(dtype); dtype++)
    if (tsv_has_kernel(device, kernel, dtype))
      append(&list, PyUnicode_FromString(tsv_dtype_name(dtype)));
  return list;
}

static PyObject *kernel_types(PyObject *Py_UNUSED(module), PyObject *values) {
  const char *name;
  DLDevice device;
  if (!PyArg_ParseTuple(values, "s:kernels", &name) ||
      !py_check(tsv_device_from_name(name, &device)))
    return NULL;
  PyObject *list = PyList_New(0);
  for (int kernel = 0; list && tsv_kernel_name(kernel); kernel++)
    append(&list, Py_BuildValue("sN", tsv_kernel_name(kernel), types_of_kernel(device, kernel)));
  return list;
}

static PyObject *load_plugin(PyObject *Py_UNUSED(module), PyObject *values, PyObject *keywords) {
  PyObject *path;
  if (!PyArg_ParseTupleAndKeywords(values, keywords, "O&:load_plugin", (char *[]){"path", NULL},
                                   PyUnicode_FSConverter, &path))
    return NULL;
  const tsv_status status = tsv_load_plugin(PyBytes_AsString(path));
  Py_DECREF(path);
  return py_check(status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *values,
                                 PyObject *keywords) {
  int threads;
  if (!PyArg_ParseTupleAndKeywords(values, keywords, "i:set_num_threads", (char *[]){"n", NULL},
                                   &threads))
    return NULL;
  return py_check(tsv_set_num_threads(threads)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return PyLong_FromLong(tsv_get_num_threads());
}

#define WITH_KEYWORDS(function)                                                                    \
  (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS

PyMethodDef py_device_methods[] = {
    {"synchronize", WITH_KEYWORDS(synchronize),
     "synchronize(device=None)\n--\n\n"
     "Wait for all streams of `device`, such as 'cuda:0', and raise any error that was found "
     "late.\n"
     "\nThe default is every accelerator that Tensieve has run on."},
    {"load_plugin", WITH_KEYWORDS(load_plugin),
     "load_plugin(path)\n--\n\nAdd the back end in the shared object at `path`."},
    {"set_num_threads", WITH_KEYWORDS(set_num_threads),
     "set_num_threads(n)\n--\n\n"
     "Set how many threads calls on the CPU use, from 1 to 1,024. Results never depend on it."},
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads()\n--\n\n"
     "How many threads calls on the CPU use. Until it is set, here or by TENSIEVE_THREADS, it\n"
     "follows the process's CPUs, its quota and OMP_NUM_THREADS, and calls on PyTorch's tensors\n"
     "follow torch.get_num_threads()."},
    {"device_descriptions", device_descriptions, METH_NOARGS,
     "device_descriptions()\n--\n\nEach device's name, with its model or code path."},
    {"backend_problems", backend_problems, METH_NOARGS,
     "backend_problems()\n--\n\nEach absent back end's name, with the reason."},
    {"kernel_types", kernel_types, METH_VARARGS,
     "kernel_types(device, /)\n--\n\nEach kernel's name, with the types that `device` has it for."},
    {NULL, NULL, 0, NULL}};
