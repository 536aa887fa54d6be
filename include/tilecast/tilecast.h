/** The whole C API of tilecast. C++ programs may prefer the wrappers in tilecast.hpp. */
#ifndef TILECAST_TILECAST_H
#define TILECAST_TILECAST_H

#include "tilecast/cache.h"
#include "tilecast/config.h"
#include "tilecast/device.h"
#include "tilecast/formats.h"
#include "tilecast/gemm.h"
#include "tilecast/kernels.h"
#include "tilecast/layouts.h"
#include "tilecast/manifest.h"
#include "tilecast/moe.h"
#include "tilecast/pack.h"
#include "tilecast/plan.h"
#include "tilecast/prepare.h"
#include "tilecast/program.h"
#include "tilecast/quantize.h"
#include "tilecast/state.h"
#include "tilecast/status.h"
#include "tilecast/tensor.h"
#include "tilecast/tuning.h"

#endif
