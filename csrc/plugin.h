// Declares the two entry points that a host looks up. The launcher and the shim both export them.
#pragma once

#include <cstdio>
#include <string>

#include "abi.h"

#define LITECL_EXPORT extern "C" __attribute__((visibility("default")))

LITECL_EXPORT litecl::abi::Delegate* tflite_plugin_create_delegate(const char* const* keys,
                                                                   const char* const* values, int count,
                                                                   void (*report_error)(const char*)) noexcept;
LITECL_EXPORT void tflite_plugin_destroy_delegate(litecl::abi::Delegate* delegate) noexcept;

// Starts Python as if `executable` had been run, and never shuts it down. Returns null, or why it failed.
// Only the shim exports this.
LITECL_EXPORT const char* litecl_start_python(const char* executable) noexcept;

namespace litecl {

// Reports a failure through the callback, or on stderr: TFLite's loader for C and C++ programs passes none.
inline void report(void (*report_error)(const char*), const std::string& failure) {
  if (report_error) {
    report_error(failure.c_str());
  } else {
    std::fprintf(stderr, "%s\n", failure.c_str());
  }
}

}  // namespace litecl
