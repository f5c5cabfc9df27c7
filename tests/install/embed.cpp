// Usage: embed PROGRAM FOLDER
// Runs a saved program through the queue, and compares it with the files NAME.f32 in the folder.

#include <aneext/aneext.hpp>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace {

std::vector<float> read_floats(const std::filesystem::path& folder, const std::string& name) {
  const std::filesystem::path path = folder / (name + ".f32");
  std::vector<float> values(std::filesystem::file_size(path) / sizeof(float));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(values.data()), std::ssize(values) * sizeof(float));
  return values;
}

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const aneext::Program program = aneext::compile(arguments[1]);
  std::vector requests{program.request(), program.request(), program.request()};
  std::atomic<std::size_t> succeeded = 0;
  aneext::Queue queue = program.queue();
  for (aneext::Request& request : requests) {
    for (const auto& [name, tensor] : request.inputs()) {
      const std::vector<float> values = read_floats(arguments[2], name);
      tensor.copy_from(std::span(values));
    }
    queue.submit(request, [&](const aneext::Status& status) { succeeded += status.ok() ? 1 : 0; });
  }
  queue.drain();

  bool right = succeeded == requests.size();
  for (const aneext::Request& request : requests) {
    for (const auto& [name, tensor] : request.outputs()) {
      const std::vector<float> expected = read_floats(arguments[2], name);
      std::vector<float> found(expected.size());
      tensor.copy_to(std::span(found));
      const double cosine =
          dot(found, expected) / std::sqrt(dot(found, found) * dot(expected, expected));
      std::printf("%s: cosine %.6f\n", name.c_str(), cosine);
      right = right && cosine >= 0.999;
    }
  }
  return right ? 0 : 1;
}
