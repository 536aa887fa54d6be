// Libraries opened at run time. They are never closed: other threads and exit handlers may use
// them.
#pragma once

#include <dlfcn.h>

#include <string>

#include "runtime/support/error.h"

/// The name that a header's macros turn `name` into, such as "cuMemAlloc_v2" for cuMemAlloc.
#define TILECAST_SYMBOL_NAME(name) TILECAST_SYMBOL_TEXT(name)
#define TILECAST_SYMBOL_TEXT(name) #name

/// Declares a member that points at the function `name` of the member `library`.
#define TILECAST_IMPORT(name) \
  decltype(&::name) name = library.get<decltype(::name)>(TILECAST_SYMBOL_NAME(name))

namespace tilecast::runtime {

class SharedLibrary {
 public:
  /// `description` names the library in errors.
  SharedLibrary(const std::string& path, const char* description)
      : handle_(dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)), description_(description) {
    if (handle_ == nullptr) {
      fail(TILECAST_ERROR_UNAVAILABLE, "cannot load {}: {}", description, dlerror());
    }
  }

  /// Null if there is no such symbol.
  template <class T>
  [[nodiscard]] T* find(const char* symbol) const {
    return reinterpret_cast<T*>(dlsym(handle_, symbol));
  }

  template <class T>
  [[nodiscard]] T* get(const char* symbol) const {
    T* address = find<T>(symbol);
    if (address == nullptr) {
      fail(TILECAST_ERROR_UNAVAILABLE, "cannot use {}: {}", description_, dlerror());
    }
    return address;
  }

 private:
  void* handle_;
  const char* description_;
};

}  // namespace tilecast::runtime
