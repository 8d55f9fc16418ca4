// The module `litecl._shim`: the host's graph and tensors as plain Python values.
// python/litecl/_shim.pyi describes each of them.
#include <pybind11/stl.h>

#include <cstring>
#include <stdexcept>

#include "delegate.h"

namespace litecl {
namespace {

using namespace py::literals;

void require(abi::Status status, const char* action) {
  if (status != abi::kOk) throw std::runtime_error(std::string("the host could not ") + action);
}

abi::Tensor& tensor_at(HostContext context, size_t index) {
  if (index >= context.raw->tensor_count) throw py::index_error("no such tensor");
  return context.raw->tensors[index];
}

// Names come from the model file and need not be UTF-8.
py::str to_text(const char* name) {
  return py::bytes(name ? name : "").attr("decode")("utf-8", "replace");
}

std::vector<int> execution_plan(HostContext context) {
  abi::IntArray* plan = nullptr;
  require(context.raw->get_execution_plan(context.raw, &plan), "list its nodes");
  return to_vector(plan);
}

py::dict describe_node(HostContext context, int index) {
  abi::Node* node = nullptr;
  abi::Registration* registration = nullptr;
  require(context.raw->get_node(context.raw, index, &node, &registration), "describe a node");
  return py::dict("code"_a = registration->builtin_code,
                  "custom_name"_a = to_text(registration->custom_name),
                  "inputs"_a = to_vector(node->inputs), "outputs"_a = to_vector(node->outputs),
                  "builtin_data"_a = reinterpret_cast<uintptr_t>(node->builtin_data),
                  "custom_data"_a = reinterpret_cast<uintptr_t>(node->custom_data),
                  "custom_size"_a = node->custom_data ? node->custom_data_size : 0);
}

py::object describe_quantization(const abi::Tensor& tensor) {
  if (tensor.quantization_type != abi::kAffineQuantization || !tensor.quantization) return py::none();
  const auto& affine = *static_cast<abi::AffineQuantization*>(tensor.quantization);
  return py::make_tuple(to_vector(affine.scale), to_vector(affine.zero_point), affine.axis);
}

py::bytes to_bytes(abi::IntArray* array) {
  if (!array) return py::bytes();
  return py::bytes(reinterpret_cast<char*>(array->begin()), array->size * sizeof(int));
}

py::object describe_sparsity(const abi::Sparsity* sparsity) {
  if (!sparsity) return py::none();
  py::list levels;
  for (int i = 0; i < sparsity->dimension_count; ++i) {
    const abi::SparseDimension& level = sparsity->dimensions[i];
    if (level.format == 0) {
      levels.append(level.dense_size);
    } else {
      levels.append(py::make_tuple(to_bytes(level.segments), to_bytes(level.indices)));
    }
  }
  return py::make_tuple(to_vector(sparsity->traversal_order), to_vector(sparsity->block_map), levels);
}

py::dict describe_tensor(HostContext context, size_t index) {
  const abi::Tensor& tensor = tensor_at(context, index);
  return py::dict("name"_a = to_text(tensor.name), "type"_a = tensor.type,
                  "allocation"_a = tensor.allocation_type, "variable"_a = tensor.is_variable,
                  "quantization"_a = describe_quantization(tensor),
                  "sparsity"_a = describe_sparsity(tensor.sparsity),
                  "signature"_a = to_vector(tensor.dims_signature));
}

py::memoryview tensor_data(HostContext context, size_t index) {
  static char nothing;
  const abi::Tensor& tensor = tensor_at(context, index);
  if (!tensor.data) return py::memoryview::from_memory(&nothing, 0);
  return py::memoryview::from_memory(tensor.data, static_cast<py::ssize_t>(tensor.bytes));
}

void resize_tensor(HostContext context, size_t index, const std::vector<int>& shape) {
  abi::Tensor& tensor = tensor_at(context, index);
  require(context.raw->resize_tensor(context.raw, &tensor, make_int_array(shape).release()),
          "resize a tensor");
}

py::list preview(HostContext context, const std::vector<int>& nodes) {
  abi::DelegateParams* partitions = nullptr;
  int count = 0;
  require(context.raw->preview_partitions(context.raw, make_int_array(nodes).get(), &partitions, &count),
          "partition its graph");
  py::list result;
  for (int i = 0; i < count; ++i) result.append(to_tuple(partitions[i]));
  return result;
}

HostContext acquire_subgraph(HostContext context, int index) {
  abi::Context* acquired = nullptr;
  require(context.raw->acquire_subgraph(context.raw, index, &acquired), "open a subgraph");
  return {acquired};
}

void release_subgraph(HostContext context, int index) {
  require(context.raw->release_subgraph(context.raw, index), "close a subgraph");
}

// Looks for the lists by the address of the first node, and follows no pointer until their lengths agree.
py::object subgraph_ends(HostContext context, ptrdiff_t inputs, ptrdiff_t outputs) {
  constexpr size_t kFurthest = 128;  // bytes past the context, and well inside the host's object
  abi::Node* first = nullptr;
  abi::Registration* registration = nullptr;
  require(context.raw->get_node(context.raw, 0, &first, &registration), "describe a node");
  const auto holds = [](const auto& list, ptrdiff_t count) {
    return list.end - list.begin == count && list.end <= list.capacity;
  };
  for (size_t gap = 0; gap <= kFurthest; gap += sizeof(void*)) {
    abi::SubgraphLists lists;
    std::memcpy(&lists, reinterpret_cast<const char*>(context.raw + 1) + gap, sizeof lists);
    if (lists.nodes.begin == reinterpret_cast<const char*>(first) && holds(lists.inputs, inputs) &&
        holds(lists.outputs, outputs)) {
      return py::make_tuple(std::vector<int>(lists.inputs.begin, lists.inputs.end),
                            std::vector<int>(lists.outputs.begin, lists.outputs.end));
    }
  }
  return py::none();
}

}  // namespace
}  // namespace litecl

PYBIND11_MODULE(_shim, module) {
  using namespace litecl;
  py::class_<HostContext>(module, "Context")
      .def("execution_plan", execution_plan)
      .def("node", describe_node)
      .def("preview", preview)
      .def("acquire_subgraph", acquire_subgraph)
      .def("release_subgraph", release_subgraph)
      .def("ends", subgraph_ends)
      .def_property_readonly("address", [](HostContext self) { return reinterpret_cast<uintptr_t>(self.raw); })
      .def("tensor", describe_tensor)
      .def("shape", [](HostContext context, size_t index) { return to_vector(tensor_at(context, index).dims); })
      .def("data", tensor_data)
      .def("resize", resize_tensor);
  py::class_<Delegate>(module, "NativeDelegate")
      .def(py::init<py::object>())
      .def_property_readonly("address", [](Delegate& self) { return reinterpret_cast<uintptr_t>(self.raw()); });
}
