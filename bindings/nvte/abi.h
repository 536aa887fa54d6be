// The functions that this library exports.
#pragma once

#include <utility>
#include <vector>

#pragma GCC visibility push(default)
#include "transformer_engine/activation.h"
#include "transformer_engine/cast.h"
#include "transformer_engine/cast_transpose_noop.h"
#include "transformer_engine/hadamard_transform.h"
#include "transformer_engine/normalization.h"
#include "transformer_engine/padding.h"
#include "transformer_engine/recipe.h"
#include "transformer_engine/swizzle.h"
#include "transformer_engine/transformer_engine.h"
#include "transformer_engine/transpose.h"
#pragma GCC visibility pop
