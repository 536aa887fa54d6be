// A stand-in for NVRTC 12, of the minor version MOCK_NVRTC_MINOR. Whatever it compiles is one byte.
#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

#include <cstdlib>

namespace {

nvrtcResult answer(auto* place, auto value) {
  *place = value;
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  const char* chosen = std::getenv("MOCK_NVRTC_MINOR");
  *major = 12;
  return answer(minor, chosen != nullptr ? std::strtol(chosen, nullptr, 10) : 9);
}

const char* nvrtcGetErrorString(nvrtcResult) { return ""; }
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char*, const char*, int,
                               const char* const*, const char* const*) {
  return answer(program, nullptr);
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram*) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcCompileProgram(nvrtcProgram, int, const char* const*) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t* size) { return answer(size, 1); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char* log) { return answer(log, 0); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram, size_t* size) { return answer(size, 1); }
nvrtcResult nvrtcGetPTX(nvrtcProgram, char* ptx) { return answer(ptx, 0); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram, size_t* size) { return answer(size, 1); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram, char* cubin) { return answer(cubin, 0); }
