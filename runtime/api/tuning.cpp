#include "tilecast/tuning.h"

#include "runtime/manifest/manifest.h"
#include "runtime/support/error.h"
#include "runtime/tuning/choices.h"
#include "runtime/tuning/session.h"
#include "runtime/tuning/store.h"

using namespace tilecast::runtime;

namespace {

std::filesystem::path named_file(const char* file) {
  if (required(file, "file") == '\0') refuse("file is empty, but must be a path");
  return std::filesystem::absolute(file);
}

std::filesystem::path file_or_default(const char* file) {
  if (file != nullptr) return named_file(file);
  if (const auto& path = default_tuning_file()) return *path;
  fail(TILECAST_ERROR_FILE,
       "the results have no place, as neither XDG_DATA_HOME nor HOME is set; name a file, or set "
       "TILECAST_TUNING_FILE");
}

}  // namespace

tilecast_status tilecast_tuning_begin(const char* file, tilecast_tuning_observer observer,
                                      void* user_data) {
  return guard(__func__, [&] { TuningSession::begin(file_or_default(file), observer, user_data); });
}

tilecast_status tilecast_tuning_set_option(tilecast_tuning_option option, int64_t value) {
  return guard(__func__, [&] { TuningSession::required().set_option(option, value); });
}

tilecast_status tilecast_tuning_run_manifest(const char* manifest, size_t size, const char* name,
                                             tilecast_device device) {
  return guard(__func__, [&] {
    TuningSession::required();
    if (size != 0) required(manifest, "manifest");
    tune_manifest({manifest, size}, name != nullptr ? name : "manifest", get_device(device));
  });
}

tilecast_status tilecast_tuning_end(void) { return guard(__func__, TuningSession::end); }

tilecast_status tilecast_tuning_load(const char* file) {
  return guard(__func__,
               [&] { add_own_choices(read_choices(named_file(file), Missing::is_error)); });
}
