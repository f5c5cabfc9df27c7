#include <doctest.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <span>

#include "../../double/control.hpp"
#include "programs.hpp"

namespace {

std::atomic<long> allocations = 0;

void* counted_allocation(std::size_t size, std::size_t alignment) {
  ++allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, size) != 0) throw std::bad_alloc();
  return memory;
}

/// Of a hundred rounds of a streaming loop, on any thread. On the CPU the first run is among them.
long allocations_of_runs(const aneext::Program& program, const aneext::RequestOptions& options) {
  const long at_start = allocations;
  aneext::Request request = program.request(options);
  REQUIRE(allocations > at_start);
  const aneext::Tensor& x = request.inputs()[0].tensor;
  std::size_t count = 1;
  for (const std::int64_t dim : x.shape()) count *= static_cast<std::size_t>(dim);
  std::vector<float> values(count, 0.25F);
  std::vector<float> results(count);
  program.warm_up();
  // A request's first run on the engine is checked, and the double makes an object for it.
  x.copy_from(std::span(values));
  if (program.device() == aneext::Device::Ane) request.run();

  const long before = allocations;
  for (int round = 0; round < 100; ++round) {
    x.copy_from(std::span(values));
    request.run();
    request.output("y").copy_to(std::span(results));
  }
  return allocations - before;
}

}  // namespace

// The array forms lead to these. AddressSanitizer has its own of each form that is not replaced, so
// whatever a `delete` here frees must come from a `new` here.
void* operator new(std::size_t size) { return counted_allocation(size, alignof(std::max_align_t)); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return counted_allocation(size, static_cast<std::size_t>(alignment));
}
void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  return counted_allocation(size, alignof(std::max_align_t));
}
void* operator new(std::size_t size, std::align_val_t alignment, const std::nothrow_t&) noexcept {
  return counted_allocation(size, static_cast<std::size_t>(alignment));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }

TEST_CASE("a run on the CPU allocates nothing, on any number of threads") {
  const std::string layers = R"(program(1.3) {
    func main<ios18>(tensor<fp16, [192, 192]> x, state<tensor<fp16, [192, 192]>> memory) {
      tensor<fp16, [192, 192]> old = read_state(input = memory);
      tensor<fp16, [192, 192]> scores = matmul(x = x, y = old);
      tensor<fp16, [192, 192]> weights = softmax(x = scores);
      tensor<fp16, [192, 192]> y = layer_norm(x = weights, axes = tensor<int32, [1]>([1]));
      write_state(data = y, input = memory);
    } -> (y); })";
  for (const int threads : {1, 2}) {
    const aneext::CompileOptions options{.device = aneext::Device::Cpu, .threads = threads};
    CHECK(allocations_of_runs(aneext::compile(layers, options), {}) == 0);
    CHECK(allocations_of_runs(aneext::compile(recurrence(), options), {.carry = {{"next", "h"}}}) ==
          0);
  }
}

TEST_CASE("a run on the engine allocates nothing, with conversions and a carry") {
  // Apple's own framework allocates, and so would be counted.
  if (!aneext_double::is_requested()) return;
  for (const char* type : {"tensor<fp16, [2, 3]>", "tensor<fp32, [2, 3]>"}) {
    const auto program =
        aneext::compile(recurrence(type), {.device = aneext::Device::Ane, .cache = false});
    CHECK(allocations_of_runs(program, {.carry = {{"next", "h"}}}) == 0);
  }
}
