/** Copies of matrices with more or fewer rows. `rows` is on the host, and has each output's. */
#ifndef TILECAST_NVTE_PADDING_H
#define TILECAST_NVTE_PADDING_H

#include "transformer_engine.h"

extern "C" {

/** Appends rows of zeros. */
void nvte_multi_padding(size_t count, const NVTETensor* inputs, NVTETensor* outputs,
                        const int* rows, cudaStream_t stream);
/** Drops the last rows. */
void nvte_multi_unpadding(size_t count, const NVTETensor* inputs, NVTETensor* outputs,
                          const int* rows, cudaStream_t stream);

}  // extern "C"

#endif
