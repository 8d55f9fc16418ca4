cmake_minimum_required(VERSION 3.18...4.0)
project(litecl LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# One file is both the extension module `litecl._shim` and the library that load_delegate opens.
pybind11_add_module(_shim csrc/bindings.cc csrc/delegate.cc csrc/plugin.cc)
target_compile_features(_shim PRIVATE cxx_std_17)
target_compile_options(_shim PRIVATE -Wall -Wextra)
target_link_libraries(_shim PRIVATE ${CMAKE_DL_LIBS})

install(TARGETS _shim LIBRARY DESTINATION litecl)
