// A stand-in for the NVIDIA driver, with two H100s that run nothing. It lets any machine test what
// tilecast asks of a driver. MOCK_DRIVER_VERSION sets its CUDA version. With
// MOCK_DRIVER_REFUSES it does not load the first cubin, and with MOCK_DRIVER_REFUSES_GRAPHS it
// builds no graph.
#pragma once

#include <cuda.h>

/// What the calling thread's last launch was given, and whether anyone has called cuInit.
struct MockState {
  bool initialized = false;
  /// Counts kernels, those in graphs too.
  int launches = 0;
  int graph_launches = 0;
  int dependent_launches = 0;
  CUdevice gpu = -1;
  CUstream stream = nullptr;
  /// How often the stream differed from that of the thread's launch, fill or allocation before.
  int stream_changes = 0;
};

extern "C" CUresult mock_take_state(MockState* state);
