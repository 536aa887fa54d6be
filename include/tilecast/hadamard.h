/** The Hadamard transform's signs, for callers that keep them on the device. */
#ifndef TILECAST_HADAMARD_H
#define TILECAST_HADAMARD_H

#include "tilecast/config.h"

/**
 * Makes kernels take the signs from `matrix`, in place of TILECAST_CONFIG_HADAMARD_SIGNS. Null, the
 * default, undoes that.
 *
 * `matrix` is the transform itself, dense BF16 [16, 16] with a row for each input. Only the signs
 * of its first column are read. Keeps the handle, as tilecast_config_set_tensor() does.
 */
TILECAST_API tilecast_status tilecast_config_set_hadamard_matrix(tilecast_config config,
                                                                 tilecast_tensor matrix);

#endif
