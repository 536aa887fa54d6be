// Layouts and values of the ABI's types; tensors, configs and their wrappers.
#include <transformer_engine/activation.h>
#include <transformer_engine/cast.h>
#include <transformer_engine/normalization.h>

#include <cstddef>
#include <cstring>
#include <set>
#include <thread>

#include "tests/nvte/harness.h"

namespace tilecast::test {
namespace {

using transformer_engine::Float8BlockScaleTensorFormat;

template <class Enum>
constexpr bool counts_from_zero(std::initializer_list<Enum> members) {
  int next = 0;
  for (const Enum member : members) {
    if (static_cast<int>(member) != next++) return false;
  }
  return sizeof(Enum) == 4;
}

static_assert(counts_from_zero({kNVTEByte, kNVTEInt16, kNVTEInt32, kNVTEInt64, kNVTEFloat32,
                                kNVTEFloat16, kNVTEBFloat16, kNVTEFloat8E4M3, kNVTEFloat8E5M2,
                                kNVTEFloat8E8M0, kNVTEFloat4E2M1, kNVTEFloat8UE5M3,
                                kNVTENumTypes}));
static_assert(counts_from_zero({DType::kByte, DType::kInt16, DType::kInt32, DType::kInt64,
                                DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                DType::kFloat8E4M3, DType::kFloat8E5M2, DType::kFloat8E8M0,
                                DType::kFloat4E2M1, DType::kFloat8UE5M3, DType::kNumTypes}));
static_assert(counts_from_zero({kNVTERowwiseData, kNVTEColumnwiseData, kNVTEScale, kNVTEAmax,
                                kNVTERowwiseScaleInv, kNVTEColumnwiseScaleInv, kNVTEColumnwiseAmax,
                                kNVTEWithGEMMSwizzledScales, kNVTERowScaledNVFP4, kNVTENVFP4E4M3Max,
                                kNVTENumTensorParams}));
static_assert(counts_from_zero({NVTE_DELAYED_TENSOR_SCALING, NVTE_MXFP8_1D_SCALING,
                                NVTE_BLOCK_SCALING_1D, NVTE_BLOCK_SCALING_2D,
                                NVTE_NVFP4_1D_SCALING}));
static_assert(NVTE_INVALID_SCALING == 100);
static_assert(counts_from_zero({kNVTEGroupedRowwiseData, kNVTEGroupedColumnwiseData,
                                kNVTEGroupedScale, kNVTEGroupedAmax, kNVTEGroupedRowwiseScaleInv,
                                kNVTEGroupedColumnwiseScaleInv, kNVTEGroupedColumnwiseAmax,
                                kNVTEGroupedFirstDims, kNVTEGroupedLastDims,
                                kNVTEGroupedTensorOffsets, kNVTEGroupedWithGEMMSwizzledScales,
                                kNVTENumGroupedTensorParams}));
static_assert(counts_from_zero(
    {kNVTEQuantizationConfigForcePow2Scales, kNVTEQuantizationConfigAmaxEpsilon,
     kNVTEQuantizationConfigNoopTensor, kNVTEQuantizationConfigFloat8BlockScaleTensorFormat,
     kNVTEQuantizationConfigRNGState, kNVTEQuantizationConfigNVFP42DQuantization,
     kNVTEQuantizationConfigStochasticRounding, kNVTEQuantizationConfigUseFastMath,
     kNVTEQuantizationConfigNVFP44Over6Mode, kNVTEQuantizationConfigNVFP44Over6ErrUseFastMath,
     kNVTEQuantizationConfigMXFP82DQuantization, kNVTEQuantizationConfigNumAttributes}));
static_assert(counts_from_zero({kNVTENVFP44Over6Disabled, kNVTENVFP44Over6MinMAE,
                                kNVTENVFP44Over6MinMSE}));
using Activation = NVTE_Activation_Type;
static_assert(counts_from_zero({Activation::GELU, Activation::GEGLU, Activation::GLU,
                                Activation::SILU, Activation::SWIGLU, Activation::RELU,
                                Activation::REGLU, Activation::QGELU, Activation::QGEGLU,
                                Activation::SRELU, Activation::SREGLU,
                                Activation::CLAMPED_SWIGLU}));
static_assert(counts_from_zero({NVTE_Norm_Type::LayerNorm, NVTE_Norm_Type::RMSNorm}));
static_assert(counts_from_zero({Float8BlockScaleTensorFormat::GEMM_READY,
                                Float8BlockScaleTensorFormat::COMPACT}));

static_assert(sizeof(NVTEShape) == 128 && offsetof(NVTEShape, ndim) == 120);
static_assert(sizeof(NVTEBasicTensor) == 144 && offsetof(NVTEBasicTensor, dtype) == 8 &&
              offsetof(NVTEBasicTensor, shape) == 16);
static_assert(sizeof(NVTETensorPack) == 88 && offsetof(NVTETensorPack, size) == 80 &&
              NVTETensorPack::MAX_SIZE == 10);
static_assert(std::is_same_v<std::tuple<NVTETensor, NVTEGroupedTensor, NVTEQuantizationConfig>,
                             std::tuple<void*, void*, void*>>);
static_assert(sizeof(TensorWrapper) == 8 && !std::is_copy_constructible_v<TensorWrapper>);
static_assert(sizeof(QuantizationConfigWrapper) == 8 &&
              !std::is_copy_constructible_v<QuantizationConfigWrapper>);

std::array<float, 7> places{};
void* const never_issued = reinterpret_cast<void*>(0x7654321);

bool is_empty(const NVTEBasicTensor& slot) {
  return slot.data_ptr == nullptr && slot.dtype == kNVTEFloat32 && shape_of(slot.shape) == Shape{0};
}

TEST(NvteTensor, KeepsEachSlot) {
  NVTETensor tensor = nvte_create_tensor(NVTE_BLOCK_SCALING_2D);
  for (size_t i = 0; i < places.size(); ++i) {
    const auto param = static_cast<NVTETensorParam>(i);
    EXPECT_TRUE(is_empty(nvte_get_tensor_param(tensor, param)));
    const NVTEBasicTensor slot{&places[i], kNVTEFloat32, {{2, 3, i + 4}, 3}};
    nvte_set_tensor_param(&tensor, param, &slot);
    EXPECT_EQ(nvte_get_tensor_param(tensor, param).data_ptr, &places[i]);
  }
  EXPECT_EQ(nvte_tensor_data(tensor), &places[0]);
  EXPECT_EQ(nvte_tensor_columnwise_data(tensor), &places[1]);
  EXPECT_EQ(nvte_tensor_scale(tensor), &places[2]);
  EXPECT_EQ(nvte_tensor_amax(tensor), &places[3]);
  EXPECT_EQ(nvte_tensor_scale_inv(tensor), &places[4]);
  EXPECT_EQ(shape_of(nvte_tensor_shape(tensor)), (Shape{2, 3, 4}));
  EXPECT_EQ(shape_of(nvte_tensor_columnwise_shape(tensor)), (Shape{2, 3, 5}));
  EXPECT_EQ(shape_of(nvte_tensor_scale_inv_shape(tensor)), (Shape{2, 3, 8}));
  EXPECT_EQ(nvte_tensor_ndims(tensor), 3);
  EXPECT_EQ(nvte_tensor_size(tensor, 1), 3);
  EXPECT_EQ(nvte_tensor_numel(tensor), 24);
  EXPECT_EQ(nvte_tensor_element_size(tensor), 4);
  EXPECT_EQ(nvte_tensor_size_bytes(tensor), 96);
  EXPECT_EQ(nvte_tensor_scaling_mode(tensor), NVTE_BLOCK_SCALING_2D);

  const NVTEBasicTensor half{nullptr, kNVTEFloat16, {{1}, 1}};
  const NVTEBasicTensor huge{nullptr, kNVTEByte, {{SIZE_MAX, 0, SIZE_MAX}, 3}};
  for (const NVTETensorParam param : {kNVTEAmax, kNVTEScale})
    nvte_set_tensor_param(&tensor, param, &half);
  EXPECT_TRUE(throws([&] { nvte_tensor_amax(tensor); }, {"nvte_tensor_amax", "Float16"}));
  EXPECT_TRUE(throws([&] { nvte_tensor_scale(tensor); }));
  EXPECT_TRUE(throws([&] { nvte_tensor_size(tensor, 3); }, {"dim is 3", "[2, 3, 4]"}));
  EXPECT_TRUE(throws([&] { nvte_get_tensor_param(tensor, kNVTEWithGEMMSwizzledScales); }));
  EXPECT_TRUE(throws([&] { nvte_set_tensor_param(&tensor, kNVTEWithGEMMSwizzledScales, &half); }));
  EXPECT_TRUE(throws([&] { nvte_set_tensor_param(&tensor, kNVTEAmax, nullptr); }));
  EXPECT_TRUE(throws([&] { nvte_set_tensor_param(&tensor, kNVTEAmax, &huge); }, {"limit"}));
  nvte_destroy_tensor(tensor);

  const TensorWrapper recycled;
  for (int i = 0; i <= kNVTEColumnwiseAmax; ++i) {
    EXPECT_TRUE(is_empty(recycled.get_parameter(static_cast<NVTETensorParam>(i))));
  }
}

TEST(NvteTensor, ColumnwiseDataAloneGivesTheShapeAndDtype) {
  const auto columnwise = [](NVTEScalingMode mode) {
    TensorWrapper tensor(mode);
    tensor.set_columnwise_data(nullptr, DType::kFloat4E2M1, Shape{3, 5, 7});
    return tensor;
  };
  EXPECT_EQ(shape_of(columnwise(NVTE_MXFP8_1D_SCALING).shape()), (Shape{3, 5, 7}));
  EXPECT_TRUE(
      throws([&] { nvte_tensor_shape(columnwise(NVTE_INVALID_SCALING).data()); }, {"mode 100"}));
  const TensorWrapper tensor = columnwise(NVTE_NVFP4_1D_SCALING);
  EXPECT_EQ(shape_of(tensor.shape()), (Shape{5, 7, 3}));
  EXPECT_EQ(nvte_tensor_type(tensor.data()), kNVTEFloat4E2M1);
  EXPECT_EQ(nvte_tensor_element_size_bits(tensor.data()), 4);
  EXPECT_EQ(nvte_tensor_size_bytes(tensor.data()), 52);
  EXPECT_TRUE(throws([&] { nvte_tensor_element_size(tensor.data()); }));
}

TEST(NvteTensor, ADtypeOfTheLibraryAloneIsNoneOfTheAbi) {
  const TensorWrapper tensor(nullptr, Shape{2, 2}, DType::kNumTypes);
  EXPECT_TRUE(throws([&] { nvte_tensor_element_size_bits(tensor.data()); }, {"has no size"}));
}

TEST(NvteTensor, NullUnknownAndDestroyedHandles) {
  NVTETensor destroyed = TensorWrapper().data();
  for (NVTETensor handle : {NVTETensor{}, never_issued, destroyed}) {
    EXPECT_EQ(nvte_tensor_data(handle), nullptr);
    EXPECT_EQ(nvte_tensor_columnwise_data(handle), nullptr);
    EXPECT_EQ(nvte_tensor_amax(handle), nullptr);
    EXPECT_EQ(nvte_tensor_scale(handle), nullptr);
    EXPECT_EQ(nvte_tensor_scale_inv(handle), nullptr);
    EXPECT_EQ(shape_of(nvte_tensor_scale_inv_shape(handle)), Shape{0});
    EXPECT_EQ(nvte_tensor_element_size(handle), 4);
    EXPECT_EQ(nvte_tensor_element_size_bits(handle), 32);
    EXPECT_EQ(nvte_tensor_size_bytes(handle), 0);
    EXPECT_EQ(nvte_tensor_type(handle), kNVTEFloat32);
    EXPECT_TRUE(throws([&] { nvte_tensor_shape(handle); }, {"nvte_tensor_shape"}));
    EXPECT_TRUE(throws([&] { nvte_tensor_columnwise_shape(handle); }));
    EXPECT_TRUE(throws([&] { nvte_tensor_ndims(handle); }));
    EXPECT_TRUE(throws([&] { nvte_tensor_numel(handle); }));
    EXPECT_TRUE(throws([&] { nvte_tensor_size(handle, 0); }));
    const NVTEBasicTensor slot{};
    EXPECT_TRUE(throws([&] { nvte_set_tensor_param(&handle, kNVTEAmax, &slot); }));
    EXPECT_TRUE(throws([&] { nvte_quantize(handle, handle, nullptr); }, {"nvte_quantize: input"}));
    const bool unknown = handle != nullptr;
    EXPECT_EQ(bool(throws([&] { nvte_destroy_tensor(handle); })), unknown);
    EXPECT_EQ(bool(throws([&] { nvte_zero_tensor(handle, nullptr); })), unknown);
    EXPECT_EQ(
        bool(throws([&] { EXPECT_TRUE(is_empty(nvte_get_tensor_param(handle, kNVTEAmax))); })),
        unknown);
    EXPECT_EQ(bool(throws([&] { EXPECT_EQ(nvte_tensor_scaling_mode(handle), 0); })), unknown);
  }
}

TEST(NvteTensor, PacksAndBatches) {
  NVTETensorPack pack;
  pack.size = 3;
  nvte_tensor_pack_create(&pack);
  EXPECT_EQ(pack.size, 3);
  EXPECT_EQ(std::set(pack.tensors, pack.tensors + 10).size(), 10);
  EXPECT_EQ(nvte_tensor_scaling_mode(pack.tensors[9]), NVTE_DELAYED_TENSOR_SCALING);
  nvte_tensor_pack_destroy(&pack);
  for (NVTETensor handle : pack.tensors) EXPECT_TRUE(throws([&] { nvte_tensor_shape(handle); }));

  std::vector<NVTETensor> many(1000);
  for (NVTETensor& handle : many) handle = nvte_create_tensor(NVTE_MXFP8_1D_SCALING);
  many.push_back(never_issued);
  EXPECT_TRUE(throws([&] { nvte_destroy_tensors(many.data(), many.size()); }));
  for (size_t i = 0; i < 1000; ++i) EXPECT_EQ(nvte_tensor_scaling_mode(many[i]), 1);
  many.back() = nullptr;
  nvte_destroy_tensors(many.data(), many.size());
  EXPECT_TRUE(throws([&] { nvte_tensor_shape(many[999]); }, {"destroyed"}));
}

TEST(NvteTensor, ShapesFillsAndTheDevice) {
  const Shape extents(16, 2);
  EXPECT_EQ(shape_of(nvte_make_shape(extents.data(), 15)), Shape(15, 2));
  EXPECT_EQ(shape_of(nvte_make_shape(nullptr, 3)), Shape(3, 0));
  EXPECT_TRUE(throws([] { nvte_make_shape(nullptr, 16); }));
  EXPECT_TRUE(throws([&] { nvte_make_shape(extents.data(), 16); }));

  Handle tensor = output_for(draw(bf16, 3, 5), per_tensor);
  const Matrix columnwise = tensor.read(kNVTEColumnwiseData);
  tensor.expect(kNVTEAmax, Matrix::scalar(0))
      .ends_with(kNVTERowwiseData, Matrix::zeros(e4m3, 3, 5));
  tensor.ends_with(kNVTEColumnwiseData, columnwise).give(kNVTERowwiseScaleInv, Matrix::scalar(2));
  nvte_zero_tensor(tensor, nullptr);
  EXPECT_TRUE(tensor.as_expected());

  const Handle filled = Handle::expecting({bytes, 1, 4, {0x5A, 0x5A, 0x5A, 0xFF}});
  nvte_memset(filled.pointer(), 0x15A, 3, nullptr);
  EXPECT_TRUE(filled.as_expected());
  EXPECT_TRUE(throws([] { nvte_memset(nullptr, 0, 0, nullptr); }, {"null"}));

  int64_t sm = 0;
  check(tilecast_device_get_attribute(device(), TILECAST_DEVICE_COMPUTE_CAPABILITY, &sm));
  EXPECT_EQ(nvte_is_non_tn_fp8_gemm_supported(), sm / 10 == 10 || sm / 10 == 11 || sm >= 130);
}

TEST(NvteTensor, ThreadsShareAnInputAndRecycleHandles) {
  const Matrix x = draw(bf16, 32, 160);
  const Handle input(x);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 20; ++round) {
        const Handle output = output_for(x, round % 2 == 0 ? per_tensor : mxfp8);
        nvte_quantize(input, output, nullptr);
        EXPECT_TRUE(output.as_expected());
      }
    });
  }
}

TEST(NvteWrappers, Tensor) {
  TensorWrapper tensor(&places[0], Shape{4, 6}, DType::kBFloat16, &places[1], nullptr, &places[2]);
  EXPECT_EQ(std::tuple(tensor.dptr(), tensor.amax(), tensor.scale(), tensor.scale_inv()),
            std::tuple(&places[0], &places[1], nullptr, &places[2]));
  EXPECT_EQ(std::tuple(tensor.ndim(), tensor.size(1), tensor.numel(), tensor.bytes()),
            std::tuple(2, 6, 24, 48));
  EXPECT_EQ(shape_of(tensor.get_amax().shape), Shape{1});
  EXPECT_TRUE(is_empty(tensor.get_scale()));
  const TensorWrapper bare(nullptr, Shape{4}, DType::kByte);
  EXPECT_TRUE(is_empty(bare.get_rowwise_scale_inv()));
  EXPECT_EQ(bare.bytes(), 0);
  const TensorWrapper shaped(nullptr, Shape{4}, DType::kByte, nullptr, nullptr, nullptr,
                             Shape{2, 2}, NVTE_MXFP8_1D_SCALING);
  EXPECT_EQ(shape_of(shaped.scale_inv_shape()), (Shape{2, 2}));
  EXPECT_EQ(shaped.scaling_mode(), NVTE_MXFP8_1D_SCALING);

  NVTETensor handle = tensor.data();
  TensorWrapper moved;
  moved = std::move(tensor);
  EXPECT_EQ(moved.data(), handle);
  // NOLINTBEGIN(bugprone-use-after-move)
  EXPECT_EQ(std::tuple(tensor.data(), tensor.dptr(), tensor.dtype()),
            std::tuple(nullptr, nullptr, DType::kNumTypes));
  EXPECT_EQ(tensor.ndim() + tensor.numel() + tensor.element_size() + tensor.element_size_bits(), 0);
  EXPECT_EQ(shape_of(tensor.shape()), Shape{0});
  // NOLINTEND(bugprone-use-after-move)
  EXPECT_TRUE(is_fp8_dtype(DType::kFloat8E5M2) && !is_fp8_dtype(DType::kFloat8E8M0));
  EXPECT_TRUE(is_fp4_dtype(DType::kFloat4E2M1) && is_high_precision_dtype(DType::kFloat16));
}

TEST(NvteTensor, KeepsItsFlagsUntilItIsDestroyed) {
  const auto flags = [](const TensorWrapper& it) {
    return std::tuple(it.get_with_gemm_swizzled_scales(), it.get_row_scaled_nvfp4(),
                      it.get_nvfp4_e4m3_max());
  };
  for (const bool swizzle : {true, false}) {
    TensorWrapper tensor(NVTE_NVFP4_1D_SCALING);
    EXPECT_EQ(flags(tensor), std::tuple(false, false, 448));
    tensor.set_with_gemm_swizzled_scales(swizzle);
    tensor.set_row_scaled_nvfp4(!swizzle);
    tensor.set_nvfp4_e4m3_max(256);
    EXPECT_EQ(flags(tensor), std::tuple(swizzle, !swizzle, 256));
    size_t size = 0;
    nvte_get_tensor_param_v2(tensor.data(), kNVTENVFP4E4M3Max, nullptr, 0, &size);
    EXPECT_EQ(size, sizeof(int));
    EXPECT_TRUE(
        throws([&] { nvte_get_tensor_param_v2(tensor.data(), kNVTEAmax, &size, 8, nullptr); },
               {"size is 8"}));
    EXPECT_TRUE(
        throws([&] { nvte_set_tensor_param_v2(tensor.data(), kNVTENumTensorParams, &size, 8); },
               {"param is 10"}));
  }
}

TEST(NvteTensor, WrappersOfManyOwnTheirHandles) {
  transformer_engine::MultiTensorWrapper many(3, NVTE_MXFP8_1D_SCALING);
  const std::vector<NVTETensor> handles(many.begin(), many.end());
  ASSERT_EQ(handles.size(), 3);
  EXPECT_NE(many[0], many[2]);
  for (NVTETensor handle : handles)
    EXPECT_EQ(nvte_tensor_scaling_mode(handle), NVTE_MXFP8_1D_SCALING);
  many = {};
  EXPECT_TRUE(throws([&] { nvte_tensor_scaling_mode(handles[2]); }, {"destroyed"}));

  GroupedTensorWrapper first(2, Shape{0, 64});
  first.set_with_gemm_swizzled_scales(true);
  NVTEGroupedTensor handle = first.data();
  GroupedTensorWrapper second = std::move(first);
  EXPECT_TRUE(second.get_with_gemm_swizzled_scales());
  EXPECT_EQ(shape_of(second.logical_shape()), (Shape{0, 64}));
  second = GroupedTensorWrapper(1, Shape{1, 1});
  EXPECT_TRUE(throws([&] { nvte_grouped_tensor_num_tensors(handle); }, {"destroyed"}));
}

TEST(NvteConfig, KeepsEachAttribute) {
  constexpr std::array<size_t, 11> sizes{1, 4, 8, 4, 8, 1, 1, 1, 1, 1, 1};
  NVTEQuantizationConfig config = nvte_create_quantization_config();
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto attribute = static_cast<NVTEQuantizationConfigAttribute>(i);
    size_t size = 0;
    nvte_get_quantization_config_attribute(nullptr, attribute, nullptr, 0, &size);
    ASSERT_EQ(size, sizes[i]);
    uint64_t value = 0;
    std::memset(&value, 0xFF, size);
    nvte_get_quantization_config_attribute(config, attribute, &value, size, nullptr);
    EXPECT_EQ(value, 0);
    const uint64_t ones =
        attribute == kNVTEQuantizationConfigFloat8BlockScaleTensorFormat ? 0 : 0x0101010101010101;
    nvte_set_quantization_config_attribute(config, attribute, &ones, sizeof ones);
    nvte_get_quantization_config_attribute(config, attribute, &value, sizeof value, &size);
    EXPECT_EQ(value, ones >> (64 - 8 * size));
    EXPECT_TRUE(throws(
        [&] { nvte_set_quantization_config_attribute(config, attribute, &ones, size - 1); }));
    EXPECT_TRUE(
        throws([&] { nvte_set_quantization_config_attribute(config, attribute, nullptr, 8); }));
    EXPECT_TRUE(
        throws([&] { nvte_set_quantization_config_attribute(nullptr, attribute, &ones, 8); }));
    EXPECT_TRUE(throws([&] {
      nvte_get_quantization_config_attribute(config, attribute, &value, sizes[i] - 1, &size);
    }));
    EXPECT_TRUE(throws(
        [&] { nvte_get_quantization_config_attribute(nullptr, attribute, &value, 8, &size); }));
  }
  constexpr auto unknown = kNVTEQuantizationConfigNumAttributes;
  EXPECT_TRUE(throws([&] { nvte_set_quantization_config_attribute(config, unknown, &config, 8); }));
  EXPECT_TRUE(throws(
      [&] { nvte_get_quantization_config_attribute(config, unknown, nullptr, 0, nullptr); }));
  nvte_destroy_quantization_config(config);
  nvte_destroy_quantization_config(nullptr);
  EXPECT_TRUE(throws([&] { nvte_destroy_quantization_config(config); }, {"destroyed"}));
}

TEST(NvteGroupedTensor, KeepsWhatItIsGiven) {
  NVTEGroupedTensor group = nvte_create_grouped_tensor(NVTE_MXFP8_1D_SCALING, 3, {{96, 64}, 2});
  EXPECT_EQ(nvte_grouped_tensor_num_tensors(group), 3);
  EXPECT_EQ(nvte_grouped_tensor_scaling_mode(group), NVTE_MXFP8_1D_SCALING);
  EXPECT_EQ(shape_of(nvte_get_grouped_tensor_logical_shape(group)), (Shape{96, 64}));
  const NVTEBasicTensor codes{&places[0], kNVTEFloat8E5M2, {{6144}, 1}};
  const NVTEBasicTensor dims{&places[1], kNVTEInt64, {{3}, 1}};
  const auto set = [&](NVTEGroupedTensorParam param, const NVTEBasicTensor* slot,
                       size_t size = sizeof(NVTEBasicTensor)) {
    nvte_set_grouped_tensor_param(group, param, slot, size);
  };
  const auto get = [](NVTEGroupedTensor from, NVTEGroupedTensorParam param) {
    NVTEBasicTensor slot{};
    size_t size = 0;
    nvte_get_grouped_tensor_param(from, param, &slot, sizeof slot, &size);
    EXPECT_EQ(size, sizeof slot);
    return slot;
  };
  set(kNVTEGroupedColumnwiseData, &codes);
  set(kNVTEGroupedTensorOffsets, &dims);
  EXPECT_EQ(nvte_grouped_tensor_type(group), kNVTEFloat8E5M2);
  EXPECT_EQ(get(group, kNVTEGroupedTensorOffsets).data_ptr, &places[1]);
  EXPECT_TRUE(is_empty(get(group, kNVTEGroupedFirstDims)));
  EXPECT_TRUE(throws([&] { set(kNVTEGroupedFirstDims, &codes); }, {"Int64"}));
  EXPECT_TRUE(throws([&] { set(kNVTENumGroupedTensorParams, &dims); }));
  EXPECT_TRUE(throws([&] { set(kNVTEGroupedAmax, nullptr); }, {"buffer is null"}));
  EXPECT_TRUE(throws([&] { set(kNVTEGroupedAmax, &dims, 8); }, {"size is 8"}));
  nvte_destroy_grouped_tensor(group);
  EXPECT_TRUE(throws([&] { nvte_grouped_tensor_num_tensors(group); }, {"destroyed"}));

  EXPECT_EQ(nvte_grouped_tensor_num_tensors(nullptr), 0);
  EXPECT_EQ(nvte_grouped_tensor_type(nullptr), kNVTEFloat32);
  EXPECT_EQ(nvte_grouped_tensor_scaling_mode(nullptr), 0);
  EXPECT_EQ(shape_of(nvte_get_grouped_tensor_logical_shape(nullptr)), Shape{0});
  EXPECT_TRUE(is_empty(get(nullptr, kNVTEGroupedAmax)));
  EXPECT_TRUE(throws([] { nvte_create_grouped_tensor(NVTE_MXFP8_1D_SCALING, 0, {{2, 2}, 2}); }));
  EXPECT_TRUE(throws([] { nvte_create_grouped_tensor(NVTE_MXFP8_1D_SCALING, 1, {{2}, 1}); }));
}

}  // namespace
}  // namespace tilecast::test
