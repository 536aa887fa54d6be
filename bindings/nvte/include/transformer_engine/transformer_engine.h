/**
 * Tensors and configs of Transformer Engine 2.21's C ABI, as tilecast implements it. This is
 * not NVIDIA's header. docs/training.md says what is covered and what differs.
 *
 * Failures are thrown as std::runtime_error. Operations enqueue work on their stream and return.
 * They see a tensor as a matrix: N is its last dimension, and M the product of the others.
 */
#ifndef TILECAST_NVTE_TRANSFORMER_ENGINE_H
#define TILECAST_NVTE_TRANSFORMER_ENGINE_H

#include <stddef.h>
#include <stdint.h>

#include <vector>

// Programs expect the CUDA runtime's declarations from here, but the ABI needs only the stream.
#if __has_include(<cuda_runtime_api.h>) && __has_include(<crt/host_defines.h>)
#include <cuda_runtime_api.h>
#else
typedef struct CUstream_st* cudaStream_t;
#endif

extern "C" {

// The fixed underlying types make any int a legal value, which the library can then refuse.

enum NVTEDType : int {
  kNVTEByte = 0,
  kNVTEInt16 = 1,
  kNVTEInt32 = 2,
  kNVTEInt64 = 3,
  kNVTEFloat32 = 4,
  kNVTEFloat16 = 5,
  kNVTEBFloat16 = 6,
  kNVTEFloat8E4M3 = 7,
  kNVTEFloat8E5M2 = 8,
  kNVTEFloat8E8M0 = 9,
  /** Two to a byte. Shapes count elements. */
  kNVTEFloat4E2M1 = 10,
  /** For NVFP4's scales. It needs Blackwell, so operations refuse it. */
  kNVTEFloat8UE5M3 = 11,
  kNVTENumTypes = 12,
};

/** The first seven are slots, each an NVTEBasicTensor. */
enum NVTETensorParam : int {
  kNVTERowwiseData = 0,
  kNVTEColumnwiseData = 1,
  kNVTEScale = 2,
  kNVTEAmax = 3,
  kNVTERowwiseScaleInv = 4,
  kNVTEColumnwiseScaleInv = 5,
  kNVTEColumnwiseAmax = 6,
  /** uint8_t: the scales of MXFP8 or NVFP4 lie as swizzle.h leaves them. Other modes ignore it. */
  kNVTEWithGEMMSwizzledScales = 7,
  /** uint8_t: NVFP4 has an amax for each row. Quantizing and dequantizing refuse it. */
  kNVTERowScaledNVFP4 = 8,
  /** int: the scale that NVFP4's amax gets. Quantizing and dequantizing need the default, 448. */
  kNVTENVFP4E4M3Max = 9,
  kNVTENumTensorParams = 10,
};

enum NVTEScalingMode : int {
  /** Per-tensor: also current scaling, and tensors that are not quantized. */
  NVTE_DELAYED_TENSOR_SCALING = 0,
  NVTE_MXFP8_1D_SCALING = 1,
  NVTE_BLOCK_SCALING_1D = 2,
  NVTE_BLOCK_SCALING_2D = 3,
  NVTE_NVFP4_1D_SCALING = 4,
  NVTE_INVALID_SCALING = 100,
};

struct NVTEShape {
  size_t data[15];
  size_t ndim;
};

/** A slot. An empty one is {null, Float32, [0]}; any other pointer or shape counts as data. */
struct NVTEBasicTensor {
  void* data_ptr;
  NVTEDType dtype;
  NVTEShape shape;
};

/** A scaling mode and params. The slots' memory is the caller's. Not an address. */
typedef void* NVTETensor;

struct NVTETensorPack {
  static const int MAX_SIZE = 10;
  NVTETensor tensors[MAX_SIZE];
  size_t size = 0;
};

/** Null `data` gives `ndim` zeros. */
NVTEShape nvte_make_shape(const size_t* data, size_t ndim);

/** Creating and destroying are thread-safe. Destroying null does nothing. */
NVTETensor nvte_create_tensor(NVTEScalingMode scaling_mode);
void nvte_create_tensors(NVTEScalingMode scaling_mode, NVTETensor* handles, size_t count);
void nvte_destroy_tensor(NVTETensor tensor);
void nvte_destroy_tensors(NVTETensor* handles, size_t count);

/** These create and destroy all ten tensors, whatever the pack's size. */
void nvte_tensor_pack_create(NVTETensorPack* pack);
void nvte_tensor_pack_destroy(NVTETensorPack* pack);

/** With a null `buffer`, the getter only stores the param's size in `size_written`. */
void nvte_set_tensor_param_v2(NVTETensor tensor, NVTETensorParam param, const void* buffer,
                              size_t size);
void nvte_get_tensor_param_v2(NVTETensor tensor, NVTETensorParam param, void* buffer, size_t size,
                              size_t* size_written);

/** The same for slots alone. */
void nvte_set_tensor_param(NVTETensor* tensor, NVTETensorParam param, const NVTEBasicTensor* value);
/** A null tensor gives an empty slot. */
NVTEBasicTensor nvte_get_tensor_param(NVTETensor tensor, NVTETensorParam param);

/** A null tensor gives null. The amax and the scale must be Float32. */
void* nvte_tensor_data(NVTETensor tensor);
void* nvte_tensor_columnwise_data(NVTETensor tensor);
float* nvte_tensor_amax(NVTETensor tensor);
float* nvte_tensor_scale(NVTETensor tensor);
float* nvte_tensor_scale_inv(NVTETensor tensor);

/**
 * The rowwise shape. With only columnwise data, its [a, b, ...] as [b, ..., a], or in MXFP8 as it
 * is. This and the next four throw for a null tensor.
 */
NVTEShape nvte_tensor_shape(NVTETensor tensor);
NVTEShape nvte_tensor_columnwise_shape(NVTETensor tensor);
size_t nvte_tensor_ndims(NVTETensor tensor);
size_t nvte_tensor_size(NVTETensor tensor, size_t dim);
size_t nvte_tensor_numel(NVTETensor tensor);

/** Here a null tensor counts as a new one in per-tensor mode. FP4 has no size in bytes. */
NVTEShape nvte_tensor_scale_inv_shape(NVTETensor tensor);
size_t nvte_tensor_element_size(NVTETensor tensor);
size_t nvte_tensor_element_size_bits(NVTETensor tensor);
size_t nvte_tensor_size_bytes(NVTETensor tensor);
NVTEDType nvte_tensor_type(NVTETensor tensor);
NVTEScalingMode nvte_tensor_scaling_mode(NVTETensor tensor);

/** Zeroes the rowwise data and the amax. */
void nvte_zero_tensor(NVTETensor tensor, cudaStream_t stream);
void nvte_memset(void* memory, int value, size_t bytes, cudaStream_t stream);

/** 1 if the current GPU's compute capability is 10.x, 11.x, or 13.0 or more. */
int nvte_is_non_tn_fp8_gemm_supported();

/*
 * Running sums of up to 8,192 sizes on the device, which are exact below 2^48. Tensors are vectors
 * of Int32 or Int64.
 */

/** Entry i of the `count` + 1 offsets is `stride` times the sum of the sizes before size i. */
void nvte_splits_to_offsets(const int64_t* sizes, int64_t* offsets, size_t count, int64_t stride,
                            cudaStream_t stream);
/** The same, where each size is a first dim times a last dim. */
void nvte_splits_to_offsets_2d(NVTETensor first_dims, NVTETensor last_dims, NVTETensor offsets,
                               cudaStream_t stream);
/** The same for each of `count` strides. An output lacks the first entry if its flag is 0. */
void nvte_splits_to_offsets_multi(NVTETensor sizes, NVTETensor* outputs, const int64_t* strides,
                                  const int* with_leading_zero, size_t count, cudaStream_t stream);

/** Options of a quantization, all zero at first. Where it is optional, null means those. */
typedef void* NVTEQuantizationConfig;

/** How to choose between mapping an NVFP4 block's amax to 4 and to 6. */
enum NVTENVFP44Over6Mode : int {
  kNVTENVFP44Over6Disabled = 0,
  kNVTENVFP44Over6MinMAE = 1,
  kNVTENVFP44Over6MinMSE = 2,
};

/** A bool here is one byte. */
enum NVTEQuantizationConfigAttribute : int {
  /** bool */
  kNVTEQuantizationConfigForcePow2Scales = 0,
  /** float: a floor on the amax. */
  kNVTEQuantizationConfigAmaxEpsilon = 1,
  /** NVTETensor of one Float32: if that is 1 on the device, a call writes nothing. */
  kNVTEQuantizationConfigNoopTensor = 2,
  /** transformer_engine::Float8BlockScaleTensorFormat, which can only be GEMM_READY. */
  kNVTEQuantizationConfigFloat8BlockScaleTensorFormat = 3,
  /** NVTETensor of Int64 [seed, offset], which is only read. */
  kNVTEQuantizationConfigRNGState = 4,
  /** bool: 16x16 blocks. */
  kNVTEQuantizationConfigNVFP42DQuantization = 5,
  /** bool: for NVFP4. */
  kNVTEQuantizationConfigStochasticRounding = 6,
  /** bool: allows approximations, of which tilecast makes none. */
  kNVTEQuantizationConfigUseFastMath = 7,
  /** An NVTENVFP44Over6Mode in one byte. Quantizing to NVFP4 refuses all but the first. */
  kNVTEQuantizationConfigNVFP44Over6Mode = 8,
  /** bool: allows approximations in that choice. */
  kNVTEQuantizationConfigNVFP44Over6ErrUseFastMath = 9,
  /** bool: 32x32 blocks, whose scale each row or column stores. */
  kNVTEQuantizationConfigMXFP82DQuantization = 10,
  kNVTEQuantizationConfigNumAttributes = 11,
};

NVTEQuantizationConfig nvte_create_quantization_config();
void nvte_destroy_quantization_config(NVTEQuantizationConfig config);
void nvte_set_quantization_config_attribute(NVTEQuantizationConfig config,
                                            NVTEQuantizationConfigAttribute attribute,
                                            const void* buffer, size_t size);
/** With a null `buffer`, this only stores the attribute's size in `size_written`. */
void nvte_get_quantization_config_attribute(NVTEQuantizationConfig config,
                                            NVTEQuantizationConfigAttribute attribute, void* buffer,
                                            size_t size, size_t* size_written);

/**
 * Up to 4,096 matrices, its members, in one buffer. The logical shape is their capacity: [all rows,
 * N]; [M, all widths] if only last dims are set; [1, all elements] if both dims are. Scales lie
 * back to back, each member's padded by itself, and per-tensor scales and amaxes are [members].
 *
 * The tensors of a call share their dims and offsets, so only one needs to have them. With block
 * scales, dims and offsets must be multiples of 128. The host cannot check that, so a kernel does,
 * and traps. A member that does not fit its slots is skipped.
 */
typedef void* NVTEGroupedTensor;

enum NVTEGroupedTensorParam : int {
  kNVTEGroupedRowwiseData = 0,
  kNVTEGroupedColumnwiseData = 1,
  kNVTEGroupedScale = 2,
  kNVTEGroupedAmax = 3,
  kNVTEGroupedRowwiseScaleInv = 4,
  kNVTEGroupedColumnwiseScaleInv = 5,
  kNVTEGroupedColumnwiseAmax = 6,
  /** Int64 [num_tensors] on the device, or empty where members are alike. */
  kNVTEGroupedFirstDims = 7,
  kNVTEGroupedLastDims = 8,
  /** Likewise the element where each member starts. An entry for the end may follow. */
  kNVTEGroupedTensorOffsets = 9,
  /** uint8_t. The others are slots. */
  kNVTEGroupedWithGEMMSwizzledScales = 10,
  kNVTENumGroupedTensorParams = 11,
};

/** Needs at least one member, and a shape of two dimensions. */
NVTEGroupedTensor nvte_create_grouped_tensor(NVTEScalingMode scaling_mode, size_t num_tensors,
                                             NVTEShape logical_shape);
void nvte_destroy_grouped_tensor(NVTEGroupedTensor tensor);
/** As nvte_set_tensor_param_v2() and its getter. */
void nvte_set_grouped_tensor_param(NVTEGroupedTensor tensor, NVTEGroupedTensorParam param,
                                   const void* buffer, size_t size);
void nvte_get_grouped_tensor_param(NVTEGroupedTensor tensor, NVTEGroupedTensorParam param,
                                   void* buffer, size_t size, size_t* size_written);

/** A null tensor gives 0, Float32, per-tensor mode and [0]. */
size_t nvte_grouped_tensor_num_tensors(NVTEGroupedTensor tensor);
NVTEDType nvte_grouped_tensor_type(NVTEGroupedTensor tensor);
NVTEScalingMode nvte_grouped_tensor_scaling_mode(NVTEGroupedTensor tensor);
NVTEShape nvte_get_grouped_tensor_logical_shape(NVTEGroupedTensor tensor);

}  // extern "C"

#include "wrappers.h"

#endif
