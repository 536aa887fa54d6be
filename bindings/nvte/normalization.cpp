// LayerNorm and RMSNorm.
#include <algorithm>
#include <optional>

#include "bindings/nvte/describe.h"
#include "bindings/nvte/native.h"
#include "bindings/nvte/program.h"
#include "tilecast/quantize.h"

using namespace tilecast::nvte;

namespace {

/// Room for one Float32 at any address.
constexpr std::int64_t workspace_bytes = 2 * sizeof(float);

struct Norm {
  tilecast_norm kind;
  NVTETensor gamma;
  NVTETensor beta;
  NVTETensor mean;
  NVTETensor rsigma;
  float epsilon;
  bool zero_centered;
};

Staged stage_vector(NVTETensor handle, const char* name, std::int64_t length) {
  const Argument vector(handle, name);
  vector.data().check_elements({1, length});
  return length == 0 ? vector.stage(Role::data, Matrix{.size = {1, 0}}) : vector.stage();
}

/// A number in the workspace.
Matrix scratch_number(Argument workspace) {
  const auto address =
      std::bit_cast<std::int64_t>(workspace.data().vector(kNVTEByte, workspace_bytes).data);
  void* aligned = std::bit_cast<void*>(round_up(address, sizeof(float)));
  if (aligned == nullptr) refuse("{} is null", workspace.data().name());
  return {aligned, TILECAST_DTYPE_FP32, {1, 1}};
}

void normalize(Argument x, Argument y, const Norm& norm, Argument workspace, cudaStream_t stream) {
  if (workspace.data().size().elements() == 0)
    return workspace.request(kNVTEByte, {workspace_bytes});
  const Matrix values = x.data().values();
  const auto [rows, width] = values.size;
  const bool layer = norm.kind == TILECAST_NORM_LAYER;
  const Staged gamma = stage_vector(norm.gamma, "gamma", width);
  const Staged beta = layer ? stage_vector(norm.beta, "beta", width) : Staged();
  const Staged mean = layer ? stage_vector(norm.mean, "mu", rows) : Staged();
  const Staged rsigma = stage_vector(norm.rsigma, "rsigma", rows);
  CallOptions options(Settings{});
  options.set_int(TILECAST_CONFIG_NORM, norm.kind);
  options.set_float(TILECAST_CONFIG_NORM_EPSILON, norm.epsilon);
  options.set_int(TILECAST_CONFIG_ZERO_CENTERED_GAMMA, norm.zero_centered);
  options.set_tensor(TILECAST_CONFIG_GAMMA, gamma.handle());
  options.set_tensor(TILECAST_CONFIG_BETA, beta.handle());
  options.set_tensor(TILECAST_CONFIG_MEAN, mean.handle());
  options.set_tensor(TILECAST_CONFIG_RSIGMA, rsigma.handle());

  const Staged source = x.stage();
  const auto run = [&](const Staged& target) {
    check(tilecast_quantize(source.handle(), target.handle(), target.config(options), stream));
  };
  const tilecast_dtype dtype = native(y[y->leading()].dtype());
  const bool narrow = dtype == TILECAST_DTYPE_FP16 || dtype == TILECAST_DTYPE_BF16;
  if (!narrow || y[kNVTEAmax].pointer() == nullptr) return run(stage_output(y, values, {}, false));

  // The native amax is that before rounding. Rounding keeps order, so rounding it is enough.
  Description described = describe_output(y, values, {});
  const Matrix amax = std::exchange(described[TILECAST_SLOT_AMAX], scratch_number(workspace));
  const Staged target = y.stage(Role::quantized, described);
  const Staged unrounded = workspace.stage(Role::statistic, described[TILECAST_SLOT_AMAX]);
  const Staged raised = y.stage(Role::statistic, amax);
  const Program rounding(programs::raise_rounded, {{"out", element_type(dtype)}});
  all_or_none(3, [&](std::size_t step) {
    if (step == 0) return check(tilecast_tensor_zero(unrounded.handle(), stream));
    if (step == 1) return run(target);
    rounding.launch({1, 1}, {unrounded.handle(), raised.handle()}, {}, stream);
  });
}

/// Only LayerNorm has `mu` and `dbeta`.
struct NormGradients {
  NVTETensor dy;
  NVTETensor x;
  std::optional<NVTETensor> add = std::nullopt;
  std::optional<NVTETensor> mu = std::nullopt;
  NVTETensor rsigma;
  NVTETensor gamma;
  NVTETensor dx;
  NVTETensor dgamma;
  std::optional<NVTETensor> dbeta = std::nullopt;
};

void differentiate(const NormGradients& given, Argument workspace, bool zero_centered,
                   cudaStream_t stream) {
  if (workspace.data().size().elements() == 0)
    return workspace.request(kNVTEByte, {workspace_bytes});
  const Matrix x = Argument(given.x, "x").data().values();
  const auto matrix = [&](std::optional<NVTETensor> handle, const char* name) {
    if (!handle) return Matrix();
    const NamedSlot data = Argument(*handle, name).data();
    (void)data.values();
    return data.exactly(x.size);
  };
  const auto row = [&](std::optional<NVTETensor> handle, const char* name) {
    if (!handle) return Matrix();
    const NamedSlot data = Argument(*handle, name).data();
    (void)data.values();
    return data.reshaped({1, x.size.width});
  };
  const auto statistic = [&](std::optional<NVTETensor> handle, const char* name) {
    return handle ? Argument(*handle, name).data().vector(kNVTEFloat32, x.size.rows) : Matrix();
  };
  const Matrix dy = matrix(given.dy, "dy");
  const Matrix add = matrix(given.add, "add");
  const Matrix dx = matrix(given.dx, "dx");
  const Matrix gamma = row(given.gamma, "gamma");
  const Matrix dgamma = row(given.dgamma, "dgamma");
  const Matrix dbeta = row(given.dbeta, "dbeta");
  Program(programs::norm_backward, {{"in", element_type(x.dtype)},
                                    {"widen", conversion(x.dtype)},
                                    {"grad", element_type(dy.dtype)},
                                    {"widen_grad", conversion(dy.dtype)},
                                    {"add", element_type(add.dtype)},
                                    {"widen_add", conversion(add.dtype)},
                                    {"weight", element_type(gamma.dtype)},
                                    {"widen_weight", conversion(gamma.dtype)},
                                    {"out", element_type(dx.dtype)},
                                    {"narrow", conversion(dx.dtype)},
                                    {"dgamma", element_type(dgamma.dtype)},
                                    {"dbeta", element_type(dbeta.dtype)},
                                    lines("if_add", add.present()),
                                    lines("if_layer", dbeta.present())})
      .run(x.size,
           {dy, x, add, statistic(given.mu, "mu"), statistic(given.rsigma, "rsigma"), gamma, dx,
            dgamma, dbeta},
           {zero_centered ? 1.0 : 0.0,
            1.0 / static_cast<double>(std::max<std::int64_t>(x.size.width, 1))},
           stream);
}

}  // namespace

void nvte_layernorm_fwd(NVTETensor x, NVTETensor gamma, NVTETensor beta, float epsilon,
                        NVTETensor y, NVTETensor mu, NVTETensor rsigma, NVTETensor workspace,
                        int /*sm_count*/, bool zero_centered_gamma, cudaStream_t stream) {
  guard(__func__, [&] {
    normalize({x, "x"}, {y, "y"},
              {TILECAST_NORM_LAYER, gamma, beta, mu, rsigma, epsilon, zero_centered_gamma},
              {workspace, "workspace"}, stream);
  });
}

void nvte_rmsnorm_fwd(NVTETensor x, NVTETensor gamma, float epsilon, NVTETensor y,
                      NVTETensor rsigma, NVTETensor workspace, int /*sm_count*/,
                      bool zero_centered_gamma, cudaStream_t stream) {
  guard(__func__, [&] {
    normalize({x, "x"}, {y, "y"},
              {TILECAST_NORM_RMS, gamma, nullptr, nullptr, rsigma, epsilon, zero_centered_gamma},
              {workspace, "workspace"}, stream);
  });
}

void nvte_layernorm_bwd(NVTETensor dy, NVTETensor x, NVTETensor mu, NVTETensor rsigma,
                        NVTETensor gamma, NVTETensor dx, NVTETensor dgamma, NVTETensor dbeta,
                        NVTETensor workspace, int /*sm_count*/, bool zero_centered_gamma,
                        cudaStream_t stream) {
  guard(__func__, [&] {
    differentiate({.dy = dy,
                   .x = x,
                   .mu = mu,
                   .rsigma = rsigma,
                   .gamma = gamma,
                   .dx = dx,
                   .dgamma = dgamma,
                   .dbeta = dbeta},
                  {workspace, "workspace"}, zero_centered_gamma, stream);
  });
}

void nvte_rmsnorm_bwd(NVTETensor dy, NVTETensor x, NVTETensor rsigma, NVTETensor gamma,
                      NVTETensor dx, NVTETensor dgamma, NVTETensor workspace, int /*sm_count*/,
                      bool zero_centered_gamma, cudaStream_t stream) {
  guard(__func__, [&] {
    differentiate({.dy = dy, .x = x, .rsigma = rsigma, .gamma = gamma, .dx = dx, .dgamma = dgamma},
                  {workspace, "workspace"}, zero_centered_gamma, stream);
  });
}

void nvte_rmsnorm_bwd_add(NVTETensor dy, NVTETensor x, NVTETensor add, NVTETensor rsigma,
                          NVTETensor gamma, NVTETensor dx, NVTETensor dgamma, NVTETensor workspace,
                          int /*sm_count*/, bool zero_centered_gamma, cudaStream_t stream) {
  guard(__func__, [&] {
    differentiate({.dy = dy,
                   .x = x,
                   .add = add,
                   .rsigma = rsigma,
                   .gamma = gamma,
                   .dx = dx,
                   .dgamma = dgamma},
                  {workspace, "workspace"}, zero_centered_gamma, stream);
  });
}

// They choose cuDNN, and how that adds 1 to gamma. No kernel here has a second form.
void nvte_enable_cudnn_norm_fwd(bool /*enable*/) {}
void nvte_enable_cudnn_norm_bwd(bool /*enable*/) {}
void nvte_enable_zero_centered_gamma_in_weight_dtype(bool /*enable*/) {}
