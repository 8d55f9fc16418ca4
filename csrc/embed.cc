// Starts Python inside a program that has none, and leaves that program's locale and signals as they are.
#include <Python.h>

#include <csignal>

#include "plugin.h"

namespace {

PyStatus initialize(const char* executable) {
  PyPreConfig early;
  PyPreConfig_InitPythonConfig(&early);
  early.configure_locale = 0;
  early.utf8_mode = 1;
  PyStatus status = Py_PreInitialize(&early);
  if (PyStatus_Exception(status)) return status;

  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;
  config.configure_c_stdio = 0;
  // Python finds its virtual environment from the executable's path.
  status = PyConfig_SetBytesString(&config, &config.executable, executable);
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  return status;
}

}  // namespace

const char* litecl_start_python(const char* executable) noexcept {
  struct sigaction interrupt;
  sigaction(SIGINT, nullptr, &interrupt);
  const PyStatus status = initialize(executable);
  if (PyStatus_Exception(status)) return status.err_msg ? status.err_msg : "it asked to exit";

  // The first import of this module takes over Ctrl-C, whatever the configuration says.
  if (PyObject* module = PyImport_ImportModule("signal")) {
    PyObject* none = PyObject_GetAttrString(module, "SIG_DFL");
    Py_XDECREF(none ? PyObject_CallMethod(module, "signal", "iO", SIGINT, none) : nullptr);
    Py_XDECREF(none);
    Py_DECREF(module);
  }
  PyErr_Clear();
  sigaction(SIGINT, &interrupt, nullptr);
  PyEval_SaveThread();  // each callback takes the GIL for itself
  return nullptr;
}
