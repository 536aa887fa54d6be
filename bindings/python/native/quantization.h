// A quantization that keeps its handles, so that a repeat passes only addresses.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "bindings/python/native/handles.h"

namespace tilecast::python {

class Quantization {
 public:
  Quantization(tilecast_device device, nanobind::handle input, nanobind::handle output,
               nanobind::handle options)
      : handles_(device),
        input_(handles_.tensor(input)),
        output_(handles_.tensor(output)),
        config_(handles_.config(options)) {}

  /// Gives false, having done nothing, while another thread is inside. The GIL guards `busy_`.
  bool try_run(const nanobind::list& addresses, std::uintptr_t stream) {
    if (busy_) return false;
    handles_.move_slots(addresses);
    busy_ = true;
    const tilecast_status status = call_unlocked(tilecast_quantize, input_, output_, config_,
                                                 reinterpret_cast<tilecast_stream>(stream));
    busy_ = false;
    check(status);
    return true;
  }

 private:
  Handles handles_;
  tilecast_tensor input_;
  tilecast_tensor output_;
  tilecast_config config_;
  bool busy_ = false;
};

}  // namespace tilecast::python
