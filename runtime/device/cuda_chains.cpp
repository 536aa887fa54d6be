#include "runtime/device/cuda_chains.h"

#include <algorithm>
#include <boost/container_hash/hash.hpp>

#include "runtime/device/cuda_context.h"
#include "runtime/support/finally.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

/// Building a graph costs what about this many calls save, and a stream may be short-lived.
constexpr std::uint64_t calls_before_graph = 10;

}  // namespace

CudaChains::Chain* CudaChains::Bucket::find_or_add(const Key& key) {
  Chain* least_used = nullptr;
  for (Chain& chain : chains) {
    if (chain.key == key) return &chain;
    if (chain.graph == nullptr && (least_used == nullptr || chain.calls < least_used->calls)) {
      least_used = &chain;
    }
  }
  if (least_used != nullptr) *least_used = {key};
  return least_used;
}

bool CudaChains::launch(std::span<CUDA_KERNEL_NODE_PARAMS> kernels, CUstream stream) {
  if (api_.add_graph_edges == nullptr || api_.find_green_context == nullptr) return false;
  CUstreamCaptureStatus capture{};
  Key key;
  if (api_.cuStreamIsCapturing(stream, &capture) != CUDA_SUCCESS ||
      capture != CU_STREAM_CAPTURE_STATUS_NONE ||
      api_.cuStreamGetId(stream, &key.stream) != CUDA_SUCCESS) {
    return false;
  }
  std::ranges::transform(kernels, key.kernels.begin(), &CUDA_KERNEL_NODE_PARAMS::kern);
  std::size_t hash = boost::hash_range(key.kernels.begin(), key.kernels.end());
  boost::hash_combine(hash, key.stream);

  Bucket& bucket = buckets_[hash % buckets_.size()];
  if (bucket.taken.test_and_set(std::memory_order_acquire)) return false;
  const Finally release([&] { bucket.taken.clear(std::memory_order_release); });

  Chain* const chain = bucket.find_or_add(key);
  if (chain == nullptr) return false;
  // The driver does not say which calls on graphs another stream's capture would prohibit.
  const RelaxedCapture relaxed(api_);
  if (chain->calls++ == calls_before_graph && is_of_whole_current_context(stream)) {
    build(*chain, kernels);
  }
  if (chain->graph == nullptr || !update(*chain, kernels)) return false;
  const TraceRange range("launch graph");
  api_.check(api_.cuGraphLaunch(chain->graph, stream), "launch kernels");
  return true;
}

/// A graph's kernels run in the context that built it, whereas a launch follows its stream.
bool CudaChains::is_of_whole_current_context(CUstream stream) const {
  CUgreenCtx green = nullptr;
  CUcontext streams = nullptr;
  CUcontext current = nullptr;
  return api_.find_green_context(stream, &green) == CUDA_SUCCESS && green == nullptr &&
         api_.cuStreamGetCtx(stream, &streams) == CUDA_SUCCESS &&
         api_.cuCtxGetCurrent(&current) == CUDA_SUCCESS && streams == current;
}

/// Leaves the chain with no graph if the driver refuses any step.
void CudaChains::build(Chain& chain, std::span<CUDA_KERNEL_NODE_PARAMS> kernels) const {
  CUgraph graph = nullptr;
  if (api_.cuGraphCreate(&graph, 0) != CUDA_SUCCESS) return;
  const auto add_node = [&](std::size_t step) {
    CUDA_KERNEL_NODE_PARAMS& kernel = kernels[step];
    CUgraphNode* const node = &chain.nodes[step];
    // The same overlap as between launches.
    CUgraphEdgeData edge{};
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    if (api_.cuKernelGetFunction(&kernel.func, kernel.kern) != CUDA_SUCCESS) return false;
    chain.functions[step] = kernel.func;
    return api_.cuGraphAddKernelNode(node, graph, nullptr, 0, &kernel) == CUDA_SUCCESS &&
           (step == 0 || api_.add_graph_edges(graph, node - 1, node, &edge, 1) == CUDA_SUCCESS);
  };
  std::size_t added = 0;
  while (added < kernels.size() && add_node(added)) ++added;
  CUgraphExec built = nullptr;
  if (added == kernels.size() &&
      api_.cuGraphInstantiateWithFlags(&built, graph, 0) == CUDA_SUCCESS) {
    chain.graph = built;
  } else {
    api_.cuGraphDestroy(graph);
  }
}

/// Launches that are already queued keep their grids and parameters.
bool CudaChains::update(const Chain& chain, std::span<CUDA_KERNEL_NODE_PARAMS> kernels) const {
  for (std::size_t step = 0; step < kernels.size(); ++step) {
    kernels[step].func = chain.functions[step];
    if (api_.cuGraphExecKernelNodeSetParams(chain.graph, chain.nodes[step], &kernels[step]) !=
        CUDA_SUCCESS) {
      return false;
    }
  }
  return true;
}

}  // namespace tilecast::runtime
