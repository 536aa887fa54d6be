// libFuzzer's entry point; without libFuzzer, a program that replays a folder of seeds.
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "tests/fuzz/target.h"

void tilecast::fuzz::require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "a promise is broken: %s\n", promise);
  std::abort();
}

#ifdef TILECAST_FUZZ

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tilecast::fuzz::accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

// Changes of bytes seldom leave text valid, so every other change is of a whole number or word.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  std::mt19937_64 random(seed);
  if (size == 0 || random() % 2 == 0) return LLVMFuzzerMutate(data, size, capacity);
  std::string text(data, data + size);
  const bool of_number = random() % 4 != 0;
  const size_t start = text.find_first_of(of_number ? "0123456789" : " ", random() % size);
  if (start == std::string::npos) return LLVMFuzzerMutate(data, size, capacity);
  if (of_number) {
    const uint64_t power = uint64_t{1} << random() % (random() % 2 == 0 ? 10 : 64);
    const std::array numbers{power, power, power - 1, power + 1, power * 3};
    text.replace(start, text.find_first_not_of("0123456789", start) - start,
                 std::to_string(numbers.at(random() % numbers.size())));
  } else {
    text.erase(start, text.find_first_of(" \n", start + 1) - start);
  }
  return text.copy(reinterpret_cast<char*>(data), capacity);
}

#else

// A seed that the parser has come to refuse would no longer lead the fuzzer anywhere.
int main(int count, char** words) {
  using namespace tilecast::fuzz;
  require(count == 2 && !std::filesystem::is_empty(words[1]), "the argument is a folder of seeds");
  for (const std::filesystem::path& seed : std::filesystem::directory_iterator(words[1])) {
    std::fprintf(stderr, "%s\n", seed.c_str());
    std::ostringstream bytes;
    bytes << std::ifstream(seed, std::ios::binary).rdbuf();
    require(accepts(bytes.str()) != seed.filename().string().starts_with("bad-"),
            "a seed is accepted unless its name starts with 'bad-'");
  }
}

#endif
