// `tilecast pack`.
#pragma once

#include <string>
#include <vector>

namespace tilecast::cli {

struct PackOptions {
  std::vector<std::string> sources;
  std::string output;
  std::vector<std::string> targets;
  /// With none, those stored on this machine, unless `no_tuning`.
  std::vector<std::string> tuning;
  bool no_tuning = false;
  int threads = 0;
  bool json = false;
  bool manifests = false;
};

void run_pack_build(const PackOptions& options);
void run_pack_merge(const PackOptions& options);
void run_pack_list(const PackOptions& options);
void run_pack_verify(const PackOptions& options);

}  // namespace tilecast::cli
