/**
 * Options of a quantization. Wherever a config is taken, null means the defaults.
 *
 * The threading rules are those of tensors. An option that the output's recipe does not use is
 * ignored.
 */
#ifndef TILECAST_CONFIG_H
#define TILECAST_CONFIG_H

#include <stdint.h>

#include "tilecast/status.h"
#include "tilecast/tensor.h"

typedef struct tilecast_config_handle* tilecast_config;

/** Each option has one type, and only that type's setter and getter accept it. */
TILECAST_ENUM(tilecast_config_option){
    /** int, 0 (default) or 1: round inverse scales up to powers of two. */
    TILECAST_CONFIG_POWER_OF_TWO_SCALES = 0,
    /** float, finite and at least 0 (default): the floor on amax in blocks and current scaling. */
    TILECAST_CONFIG_AMAX_EPSILON = 1,
    /** tensor, null by default: one FP32 on the device. If it is 1, a call writes nothing. */
    TILECAST_CONFIG_NOOP = 2,
    /** int, 0 (default) or 1: per-tensor scaling takes its scale from this input's amax. */
    TILECAST_CONFIG_CURRENT_SCALING = 3,
    /** float, finite and at least 0, 1e-10 by default: the floor on amax in groups and rows. */
    TILECAST_CONFIG_GROUP_EPS = 4,
    /** float, at most 0: groups and rows clamp to it. By default -infinity: -FP8_MAX. */
    TILECAST_CONFIG_FP8_MIN = 5,
    /**
     * float, at least 2^-16: what a group's or row's amax is mapped to, and its upper clamp. By
     * default +infinity: the output dtype's largest value. A finite value above that is refused.
     */
    TILECAST_CONFIG_FP8_MAX = 6,
};

TILECAST_API tilecast_status tilecast_config_create(tilecast_config* config);

/** Null is ignored. */
TILECAST_API tilecast_status tilecast_config_destroy(tilecast_config config);

TILECAST_API tilecast_status tilecast_config_set_int(tilecast_config config,
                                                     tilecast_config_option option, int64_t value);
TILECAST_API tilecast_status tilecast_config_get_int(tilecast_config config,
                                                     tilecast_config_option option, int64_t* value);

TILECAST_API tilecast_status tilecast_config_set_float(tilecast_config config,
                                                       tilecast_config_option option, float value);
TILECAST_API tilecast_status tilecast_config_get_float(tilecast_config config,
                                                       tilecast_config_option option, float* value);

/** Keeps the handle, not a copy: the tensor must be alive whenever the config is used. */
TILECAST_API tilecast_status tilecast_config_set_tensor(tilecast_config config,
                                                        tilecast_config_option option,
                                                        tilecast_tensor value);
TILECAST_API tilecast_status tilecast_config_get_tensor(tilecast_config config,
                                                        tilecast_config_option option,
                                                        tilecast_tensor* value);

#endif
