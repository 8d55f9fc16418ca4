// Implements a TfLiteDelegate whose callbacks are the methods of a Python object.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "abi.h"

namespace litecl {

namespace py = pybind11;

// Gives Python access to the host's context during one callback.
struct HostContext {
  abi::Context* raw;
};

// Owns a TfLiteDelegate and the Python object that handles its callbacks. Construct it with the GIL held.
class Delegate {
 public:
  explicit Delegate(py::object handler);
  ~Delegate();
  Delegate(const Delegate&) = delete;
  Delegate& operator=(const Delegate&) = delete;

  static Delegate* from(abi::Delegate* raw) { return static_cast<Delegate*>(raw->data); }
  abi::Delegate* raw() { return &raw_; }
  const py::object& handler() const { return handler_; }

 private:
  abi::Delegate raw_{};
  py::object handler_;
};

// Returns the exception being handled as a message for the host. Call it in a catch block, with the GIL.
std::string describe_failure() noexcept;

// The array comes from malloc, because a host that takes it over releases it with free().
using OwnedIntArray = std::unique_ptr<abi::IntArray, void (*)(void*)>;
OwnedIntArray make_int_array(const std::vector<int>& values);

template <typename T>
std::vector<T> to_vector(abi::Array<T>* array) {
  return array ? std::vector<T>(array->begin(), array->end()) : std::vector<T>();
}

// Returns a partition as (nodes, inputs, outputs).
py::tuple to_tuple(const abi::DelegateParams& partition);

}  // namespace litecl
