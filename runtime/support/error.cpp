#include "runtime/support/error.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <new>

#include "codegen/codegen.h"
#include "codegen/mlir_version.h"

namespace tilecast::runtime {
namespace {

// Not a thread_local std::string: that is destroyed before the static destructors and exit
// handlers, which may still call the API. A pthread key frees the text instead.
thread_local const char* message = "";

void forget_message(void* text) {
  message = "";
  std::free(text);
}

bool keep_message(char* text) {
  static pthread_key_t key;
  static const bool has_key = pthread_key_create(&key, forget_message) == 0;
  if (!has_key) return false;
  void* previous = pthread_getspecific(key);
  if (pthread_setspecific(key, text) != 0) return false;
  std::free(previous);
  message = text;
  return true;
}

tilecast_status report(tilecast_status status, const char* call, const char* reason) {
  char* text = nullptr;
  if (asprintf(&text, "%s: %s", call, reason) < 0) text = nullptr;
  if (text == nullptr || !keep_message(text)) {
    std::free(text);
    message = "tilecast: a call failed, and there is no memory left for its message";
  }
  return status;
}

}  // namespace

tilecast_status report_current_exception(const char* call) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return report(error.status, call, error.what());
  } catch (const codegen::SpecError& error) {
    return report(TILECAST_ERROR_INVALID_ARGUMENT, call, error.what());
  } catch (const codegen::GenerationError& error) {
    return report(TILECAST_ERROR_COMPILATION, call, error.what());
  } catch (const codegen::NoGenerator& error) {
    return report(TILECAST_ERROR_UNSUPPORTED, call, error.what());
  } catch (const std::bad_alloc&) {
    return report(TILECAST_ERROR_OUT_OF_MEMORY, call, "out of host memory");
  } catch (const std::exception& error) {
    return report(TILECAST_ERROR_INTERNAL, call, error.what());
  } catch (...) {
    return report(TILECAST_ERROR_INTERNAL, call, "an exception of unknown type");
  }
}

const char* last_error() noexcept { return message; }

}  // namespace tilecast::runtime
