// A stand-in for the NVIDIA driver, with two H100s that run nothing. It lets any machine test what
// tilecast asks of a driver. MOCK_DRIVER_VERSION sets its CUDA version, and with
// MOCK_DRIVER_REFUSES it does not load the first cubin.
#pragma once

#include <cuda.h>

/// What the calling thread's last launch was given, and whether anyone has called cuInit.
struct MockState {
  bool initialized = false;
  int launches = 0;
  CUdevice gpu = -1;
  CUstream stream = nullptr;
  /// How often the stream differed from that of the thread's launch, fill or allocation before.
  int stream_changes = 0;
};

extern "C" CUresult mock_take_state(MockState* state);
