#include <doctest.h>

#include <cmath>
#include <span>
#include <vector>

#include "aneext/aneext.hpp"
#include "random_program.hpp"

namespace {

void check_holds(const aneext::Tensor& tensor, const reference::Array& expected, double tolerance) {
  REQUIRE(tensor.shape() == expected.shape);
  std::vector<double> actual(expected.values.size());
  tensor.copy_to(std::span(actual));
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected.values[i];
    if (std::abs(actual[i] - wanted) <= tolerance * (1 + std::abs(wanted))) continue;
    FAIL("element ", i, " is ", actual[i], ", not ", wanted);
  }
}

}  // namespace

// The tensors are small, so that their memory comes from the heap, which AddressSanitizer watches.
TEST_CASE("no value is lost to a view, an op in place, a fusion, a state or the arena's reuse") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    RandomProgram::Run run = RandomProgram::run(seed, 0, nullptr);
    INFO("seed ", seed, "\n", run.text);
    const int threads = 1 + seed % 2;
    aneext::Request request =
        aneext::compile(run.text, {.device = aneext::Device::Cpu, .threads = threads}).request();
    // The second run finds the first one's state, and its leavings in the arena.
    for (unsigned round = 0; round < 2; ++round) {
      if (round > 0) run = RandomProgram::run(seed, round, &run.state);
      for (const auto& [name, array] : run.inputs) {
        request.input(name).copy_from(std::span(array.values));
      }
      request.run();
      for (const RandomProgram::Value& output : run.outputs) {
        INFO("round ", round, ", output ", output.name);
        check_holds(request.output(output.name), output.array, 1e-4);
      }
      check_holds(request.state("memory"), run.state, 1e-4);
      for (const auto& [name, array] : run.inputs) check_holds(request.input(name), array, 0);
    }
  }
}
