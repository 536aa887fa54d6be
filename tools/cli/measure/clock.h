#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace tilecast::cli {

template <class Work>
double wall_microseconds(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const auto end = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::micro>(end - start).count();
}

inline double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace tilecast::cli
