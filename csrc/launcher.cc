// Implements liblitecl.so, the library that hosts open. It loads without Python, so a C or C++ program can
// use it too. It starts a Python if the process has none, and forwards the two entry points to the shim (the
// extension module `litecl._shim`) beside it.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <stdexcept>
#include <string>

#include "plugin.h"

extern char** environ;

namespace litecl {
namespace {

namespace fs = std::filesystem;

constexpr char kPython[] = "python" LITECL_PYTHON_VERSION;
constexpr char kQuestion[] =
    "import sys, sysconfig; get = sysconfig.get_config_var\n"
    "print('python%d.%d' % sys.version_info[:2], sys.executable, "
    "'%s/libpython%s.so.1.0' % (get('LIBDIR'), get('LDVERSION')), sep='\\n')";

struct Shim {
  decltype(&tflite_plugin_create_delegate) create;
  decltype(&tflite_plugin_destroy_delegate) destroy;
};

fs::path package_folder() {
  Dl_info self;
  if (!dladdr(kQuestion, &self)) throw std::runtime_error("this library cannot find its own file");
  return fs::canonical(self.dli_fname).parent_path();
}

// Returns the Python to start: LITECL_PYTHON, or else that of the environment that holds the package as
// PREFIX/lib/pythonX.Y/site-packages/litecl, or else the one on PATH.
std::string choose_python(const fs::path& package) {
  if (const char* named = std::getenv("LITECL_PYTHON"); named && *named) return named;
  const fs::path own = (package / "../../../../bin" / kPython).lexically_normal();
  return access(own.c_str(), X_OK) == 0 ? own.string() : kPython;
}

// Runs kQuestion in a Python and returns its output, which is empty if that Python cannot be run.
std::string ask(const std::string& python) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return "";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  const char* arguments[] = {python.c_str(), "-I", "-S", "-c", kQuestion, nullptr};
  pid_t child;
  const bool started =
      posix_spawnp(&child, arguments[0], &actions, nullptr, const_cast<char**>(arguments), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string answer;
  char block[512];
  for (ssize_t count; (count = read(ends[0], block, sizeof block)) != 0;) {
    if (count > 0) answer.append(block, count);
    if (count < 0 && errno != EINTR) break;
  }
  close(ends[0]);
  while (started && waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  return answer;
}

// Loads libpython with global symbols, as extension modules expect. Returns that Python's executable.
std::string load_python(const fs::path& package) {
  const std::string python = choose_python(package);
  std::istringstream answer(ask(python));
  std::string version, executable, library;
  std::getline(std::getline(std::getline(answer, version), executable), library);
  if (version != kPython) {
    throw std::runtime_error(python + (version.empty() ? " cannot be run" : " is not " + std::string(kPython)) +
                             "; set LITECL_PYTHON to the " + kPython + " that litecl is installed for");
  }
  if (!dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL)) {
    throw std::runtime_error("a program that is not Python needs a Python with a shared library (on Debian, "
                             "apt install lib" + std::string(kPython) + "): " + dlerror());
  }
  return executable;
}

template <typename Function>
Function* find(void* library, const char* name) {
  void* address = dlsym(library, name);
  if (!address) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(address);
}

Shim load_shim() {
  const fs::path package = package_folder();
  const auto running = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  const std::string executable = running && running() ? "" : load_python(package);
  // Binding is lazy, so that under a Python of another version the shim can still load and report the
  // mismatch. The shim is never closed.
  void* shim = dlopen((package / LITECL_SHIM).c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!shim) throw std::runtime_error(dlerror());
  if (!executable.empty()) {
    const char* failure = find<decltype(litecl_start_python)>(shim, "litecl_start_python")(executable.c_str());
    if (failure) throw std::runtime_error(executable + " could not be started: " + failure);
  }
  return {find<decltype(tflite_plugin_create_delegate)>(shim, "tflite_plugin_create_delegate"),
          find<decltype(tflite_plugin_destroy_delegate)>(shim, "tflite_plugin_destroy_delegate")};
}

const Shim& shim() {
  static const Shim loaded = load_shim();  // tried again after a failure
  return loaded;
}

}  // namespace
}  // namespace litecl

litecl::abi::Delegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values,
                                                     int count, void (*report_error)(const char*)) noexcept {
  try {
    return litecl::shim().create(keys, values, count, report_error);
  } catch (const std::exception& error) {
    litecl::report(report_error, std::string("litecl: ") + error.what());
    return nullptr;
  }
}

void tflite_plugin_destroy_delegate(litecl::abi::Delegate* delegate) noexcept {
  if (delegate) litecl::shim().destroy(delegate);
}
