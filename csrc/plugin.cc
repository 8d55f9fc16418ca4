// Makes and destroys delegates for a host.
#include <dlfcn.h>

#include <cstring>
#include <filesystem>

#include "delegate.h"
#include "interrupts.h"
#include "plugin.h"

namespace litecl {
namespace {

constexpr char kPythonVersion[] =
    PYBIND11_TOSTRING(PY_MAJOR_VERSION) "." PYBIND11_TOSTRING(PY_MINOR_VERSION) ".";

// Returns an error message unless a Python of the right version is running. dlopen does not check this, and
// nothing else in the Python API is safe until it has been checked.
std::string python_mismatch() {
  if (!Py_IsInitialized()) return "litecl: Python is not running; load the library that `litecl path` prints";
  const std::string running = Py_GetVersion();
  if (running.rfind(kPythonVersion, 0) == 0) return "";
  return std::string("litecl: this library was built for Python ") + kPythonVersion +
         "x but was loaded by Python " + running.substr(0, running.find(' ')) +
         "; install litecl with that Python";
}

// Lets `import litecl` find the package around this file when it is not on the path.
void make_package_importable() {
  if (!py::module_::import("importlib.util").attr("find_spec")("litecl").is_none()) return;
  Dl_info self;
  if (!dladdr(reinterpret_cast<void*>(&python_mismatch), &self)) return;
  const auto root = std::filesystem::canonical(self.dli_fname).parent_path().parent_path();
  const auto folder = py::module_::import("os").attr("fsdecode")(py::bytes(root.string()));
  py::module_::import("sys").attr("path").attr("append")(folder);
}

}  // namespace
}  // namespace litecl

litecl::abi::Delegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values,
                                                     int count, void (*report_error)(const char*)) noexcept {
  using namespace litecl;
  if (const std::string mismatch = python_mismatch(); !mismatch.empty()) {
    report(report_error, mismatch);
    return nullptr;
  }
  const Callback callback(Visit::kCall);
  if (!callback) return nullptr;
  const DeferredInterrupts deferred;  // Under a Python host, `report_error` is Python code too.
  try {
    make_package_importable();
    py::dict options;
    for (int i = 0; i < count; ++i) options[keys[i]] = values[i];
    const auto module = py::module_::import("litecl.delegate.delegate");
    return (new Delegate(module.attr("Delegate")(options)))->raw();
  } catch (...) {
    report(report_error, describe_failure());
    return nullptr;
  }
}

void tflite_plugin_destroy_delegate(litecl::abi::Delegate* raw) noexcept {
  if (raw) delete litecl::Delegate::from(raw);  // null follows a failed create
}
