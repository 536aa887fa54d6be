/** Calls of transpose.h that write nothing if `noop` holds 1 on the device. */
#ifndef TILECAST_NVTE_CAST_TRANSPOSE_NOOP_H
#define TILECAST_NVTE_CAST_TRANSPOSE_NOOP_H

#include "transformer_engine.h"

extern "C" {

void nvte_transpose_with_noop(NVTETensor input, NVTETensor noop, NVTETensor output,
                              cudaStream_t stream);
void nvte_cast_transpose_with_noop(NVTETensor input, NVTETensor noop, NVTETensor output,
                                   cudaStream_t stream);

}  // extern "C"

#endif
