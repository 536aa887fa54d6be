// The handles of a product, in the right shapes but with null addresses: enough for the queries.
#pragma once

#include <string>
#include <vector>

#include "tests/gemm/product.h"

namespace tilecast::test::products {

/// In the standard order.
Tensor make_weights(const Product& product);

struct Call {
  explicit Call(const Product& description);

  tilecast_status run(tilecast_stream stream = nullptr) const;
  std::vector<int64_t> schedules() const;
  std::string spec() const;
  size_t workspace_size() const;

  void use(Variant variant, int64_t schedule = -1);

  /// The tensor that `config` has for an option.
  tilecast_tensor tensor_of(tilecast_config_option option) const;

  Product product;
  Tensor activations;
  Tensor weights;
  Tensor output;
  Config config;

 private:
  void add(tilecast_config_option option, tilecast_dtype dtype, const std::vector<int64_t>& shape);
  void add_epilogue();
  void add_batches();
  const int32_t* batch_rows() const;

  std::vector<Tensor> option_tensors_;
};

}  // namespace tilecast::test::products
