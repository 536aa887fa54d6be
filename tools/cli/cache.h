// `tilecast cache`.
#pragma once

namespace tilecast::cli {

void run_cache_info();
void run_cache_clear();

}  // namespace tilecast::cli
