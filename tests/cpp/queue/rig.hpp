#pragma once

#include <doctest.h>
#include <unistd.h>  // macOS declares mkdtemp here.

#include <aneext/aneext.hpp>
#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "../../double/control.hpp"

// Programs and helpers for the queue's tests.
namespace rig {

using aneext::Device;
using aneext::Program;
using aneext::Request;
using aneext::Seconds;
using aneext::Status;

/// Long enough for anything that is going to happen, on a busy machine.
inline constexpr Seconds kPatience{30};

/// For a test of the double, which a Mac does not have.
inline doctest::skip needs_double() { return doctest::skip(!aneext_double::is_requested()); }

/// These tests load an engine hard, so a real one takes part only in `make test-stress`.
inline std::vector<Device> devices() {
  const char* stress = std::getenv("ANEEXT_STRESS");
  const bool wanted = aneext_double::is_requested() || (stress != nullptr && *stress != '\0');
  if (!wanted || !aneext::is_available()) return {Device::Cpu};
  return {Device::Cpu, Device::Ane};
}

/// y = x + x, on 32 values. With fp32 ports, the engine has a CPU stage on either side.
inline Program doubling(Device device, bool fp32_ports = false) {
  aneext::CompileOptions options{.device = device, .verify = false, .threads = 1, .cache = false};
  if (fp32_ports) options.io_dtype = aneext::DType::Float32;
  return aneext::compile(R"(program(1.3) {
    func main<ios18>(tensor<fp16, [1, 1, 1, 32]> x) {
      tensor<fp16, [1, 1, 1, 32]> y = add(x = x, y = x);
    } -> (y);
  })",
                         options);
}

inline void fill(const aneext::Tensor& tensor, int value) {
  std::array<float, 32> values;
  values.fill(static_cast<float>(value));
  tensor.copy_from(std::span(values));
}

/// The one value that `tensor` holds throughout, or -1.
inline int read(const aneext::Tensor& tensor) {
  std::array<float, 32> values;
  tensor.copy_to(std::span(values));
  for (const float value : values) {
    if (value != values[0]) return -1;
  }
  return static_cast<int>(values[0]);
}

inline Request request_of(const Program& program, int x) {
  Request request = program.request();
  fill(request.input("x"), x);
  return request;
}

/// Requests whose inputs are 0, 1, 2 and so on.
inline std::vector<Request> numbered_requests(const Program& program, int count) {
  std::vector<Request> requests;
  requests.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) requests.push_back(request_of(program, i));
  return requests;
}

inline bool eventually(const std::function<bool()>& condition) {
  const auto until = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > until) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

inline bool double_reaches(const char* counter, std::int64_t value) {
  return eventually([&] { return DOUBLE(count)(counter) == value; });
}

/// For the queues that are opened from here to the end of the test.
inline void set_engine_depth(const char* depth) { setenv("ANEEXT_ENGINE_DEPTH", depth, 1); }

/// Gives a test a cache of its own and a fresh double, and fails it if it misused the double.
class Rig {
 public:
  Rig() {
    REQUIRE(mkdtemp(folder_.data()) != nullptr);
    setenv("ANEEXT_CACHE_DIR", folder_.c_str(), 1);
    unsetenv("ANEEXT_ENGINE_DEPTH");
    if (aneext_double::is_requested() && aneext::is_available()) DOUBLE(reset)();
  }
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() {
    if (aneext_double::is_requested()) {
      DOUBLE(reset)();
      CHECK(aneext_double::take_violations() == "");
    }
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "aneext-queue-XXXXXX";
};

}  // namespace rig
