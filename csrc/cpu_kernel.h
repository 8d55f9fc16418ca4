// Runs the host's own kernel for a node that the delegate has taken over.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdlib>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "abi.h"

namespace litecl {

// Owns the memory of a result. Python sees it as a buffer.
struct Bytes {
  std::unique_ptr<void, void (*)(void*)> data{nullptr, std::free};
  size_t size = 0;
};

// Holds a tensor's shape, its bytes (None until the model is invoked), and whether it is a constant.
using Value = std::tuple<std::vector<int>, pybind11::object, bool>;

// Runs one node's kernel on private copies of its tensors, so that the host's graph and memory plan stay as
// they are.
class CpuKernel {
 public:
  // Call this while the delegate claims nodes, since hosts describe a node at no other time.
  CpuKernel(abi::Context* host, int node);

  // Returns the node's outputs. An input without a value is omitted, or is a constant of the model. Without
  // `invoke` the kernel only infers shapes, and there is no result if they depend on data.
  std::optional<std::vector<Value>> run(const std::vector<std::optional<Value>>& inputs, bool invoke) const;

 private:
  abi::Context* host_;
  abi::Registration registration_{};
  void* options_;
  std::vector<int> inputs_, outputs_, intermediates_;
};

}  // namespace litecl
