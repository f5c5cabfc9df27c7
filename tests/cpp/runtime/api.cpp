#include <doctest.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "programs.hpp"

namespace {

using aneext::DType;
using aneext::InputError;
using aneext::Tensor;
using Six = std::array<float, 6>;

Six values_of(const Tensor& tensor) {
  Six values{};
  tensor.copy_to(std::span(values));
  return values;
}

}  // namespace

TEST_CASE("run converts its inputs, fixes free dimensions and returns dense tensors") {
  std::array<std::int64_t, 6> x{1, 2, 3, 4, 5, 6};
  double one = 1;
  for (const aneext::Device device : present_devices()) {
    const auto program =
        aneext::compile(recurrence("tensor<fp32, [?, 3]>"), {.device = device, .cache = false});
    CHECK(program.inputs()[0].shape == aneext::Shape{aneext::kFreeDim, 3});
    const aneext::Tensors results =
        program.run({{"x", Tensor::from_memory(x.data(), {2, 3}, DType::Int64)},
                     {"h", Tensor::from_memory(&one, {2, 3}, DType::Float64, {0, 0})}});
    CHECK(values_of(results.at("y")) == Six{4, 9, 16, 25, 36, 49});
    CHECK(results.at("y").dtype() == DType::Float32);
    CHECK(results.at("y").strides() == aneext::Shape{12, 4});
    CHECK(program.device() == device);
    CHECK_THROWS_WITH_AS(program.run({}), doctest::Contains("\"x\" is missing"), InputError);
    CHECK_THROWS_WITH_AS(program.run({{"z", results.at("y")}}), doctest::Contains("\"x\", \"h\""),
                         InputError);
  }
}

TEST_CASE("a request carries a state, and shares the tensors that it is given") {
  const Six x{1, 2, 3, 4, 5, 6};
  for (const aneext::Device device : present_devices()) {
    const auto program =
        aneext::compile(recurrence("tensor<fp16, [2, 3]>"), {.device = device, .cache = false});
    auto first = program.request({.carry = {{"next", "h"}}});
    auto second = program.request({.bind = {{"x", first.state("h")}}});
    CHECK(second.input("x").data() == first.state("h").data());
    CHECK((first.input("x").surface() != nullptr) == (device == aneext::Device::Ane));
    first.input("x").copy_from(std::span(x));
    first.run();
    first.run();
    second.run();
    CHECK(values_of(second.output("next")) == Six{2, 4, 6, 8, 10, 12});
    first.reset();
    CHECK(values_of(first.state("h")) == Six{});
    CHECK_THROWS_AS(first.input("h"), InputError);
    program.close();
    CHECK_THROWS_WITH_AS(first.run(), doctest::Contains("closed"), aneext::Error);
    CHECK(values_of(first.input("x")) == x);
  }
}

TEST_CASE("a tensor refuses memory and values that do not fit") {
  Six memory{300};
  const Tensor bytes({2, 3}, DType::Int8, aneext::Device::Cpu);
  CHECK_THROWS_WITH_AS(bytes.copy_from(std::span(memory)), doctest::Contains("300"), InputError);
  CHECK_THROWS_AS(bytes.copy_to(std::span(memory).first(5)), InputError);
  CHECK_THROWS_AS(Tensor({2}, DType::Int4), InputError);
  CHECK_THROWS_AS(Tensor::from_memory(nullptr, {2}, DType::Float32), InputError);
  CHECK_THROWS_AS(Tensor::from_memory(memory.data(), {2}, DType::Float32, {4, 4}), InputError);
  CHECK_THROWS_AS(Tensor::from_memory(memory.data(), {2}, DType::Float32, {3}), InputError);
  CHECK_THROWS_AS(Tensor::from_memory(memory.data(), {9}, DType::Float32, {INT64_MAX - 3}),
                  InputError);
  auto* unaligned = reinterpret_cast<char*>(memory.data()) + 1;
  CHECK_THROWS_AS(Tensor::from_memory(unaligned, {2}, DType::Float32), InputError);
}

TEST_CASE("samples keep a square past fp16 on the engine, and cpu_ops moves it") {
  const std::string text =
      "program(1.3) { func main<ios18>(tensor<fp32, [2, 3]> x) {\n"
      "tensor<fp32, [2, 3]> square = mul(x = x, y = x);\n"
      "tensor<fp32, [2, 3]> y = log(x = square); } -> (y); }";
  Six x{1000, 2000, 3000, 4000, 5000, 6000};
  const aneext::Tensors inputs{{"x", Tensor::from_memory(x.data(), {2, 3}, DType::Float32)}};
  const auto scaled = aneext::compile(text, {.emulate = "M4", .samples = {inputs}});
  REQUIRE(scaled.placement().size() == 1);
  CHECK(scaled.placement()[0].reason.starts_with("emulates"));
  CHECK(values_of(scaled.run(inputs).at("y"))[0] == doctest::Approx(13.8155).epsilon(0.002));

  const auto moved = aneext::compile(text, {.emulate = "M4", .cpu_ops = {"mul", "lo?"}});
  CHECK(moved.placement()[0].reason.find("cpu_ops") != std::string::npos);
  CHECK_THROWS_AS(aneext::compile(text, {.cpu_ops = {"conv"}}), InputError);
}

TEST_CASE("an error's message is safe to print") {
  // ESC, DEL, the C1 control CSI, a right-to-left override, a stray byte, and an accent to keep.
  const std::string name = "\x1b\x7f\xc2\x9b\xe2\x80\xae\x9b\xc3\xa9";
  const std::string shown = "\\u001b\\u007f\\u009b\\u202e\\x9b\xc3\xa9";
  CHECK(aneext::InputError(name + "\n").what() == shown + "\n");
  const auto program = aneext::compile(recurrence(), {.device = aneext::Device::Cpu});
  CHECK_THROWS_WITH(program.request().input(name), doctest::Contains(shown.c_str()));
}
