// Compiles MIL text and runs it, on the CPU and under emulation. Only `aneext::Error` may come out.

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aneext/aneext.hpp"
#include "core/shape.hpp"
#include "mil/builder.hpp"
#include "mil/op_table.hpp"
#include "mil/parser.hpp"
#include "mil/printer.hpp"
#include "mil/walk.hpp"
#include "mutations.hpp"

namespace {

using namespace aneext;

constexpr std::int64_t kFreeSize = 2;

bool is_large(const mil::Type& type) {
  double elements = 1;
  for (const std::int64_t dim : type.shape) elements *= std::max<double>(dim, 1);
  return elements > 20'000;
}

// Large tensors are legal, but would only slow the search. Declared shapes can be free, so
// the inferred ones are carried forward.
bool is_slow(mil::Block body, mil::Substitution inferred = {}) {
  mil::normalize(body);
  bool slow = false;
  for (const mil::ValuePtr& param : body.params) {
    mil::Type type = param->type;
    std::replace(type.shape.begin(), type.shape.end(), kFreeDim, kFreeSize);
    slow = slow || is_large(type);
    inferred[param] = mil::make_value(type);
  }
  for (mil::Op& op : body.ops) {
    mil::substitute(op, inferred);
    for (const mil::Block& block : op.blocks) slow = slow || is_slow(block, inferred);
    const std::vector<mil::Type> types = mil::infer_types(op);
    for (std::size_t i = 0; i < types.size(); ++i) {
      slow = slow || is_large(types[i]) || is_large(op.results[i]->type);
      inferred[op.results[i]] = mil::make_value(types[i]);
    }
  }
  return slow;
}

// An endless loop would take minutes to reach its limit here, so each loop gains a counter.
bool shorten_loops(mil::Block& block) {
  bool found = false;
  for (mil::Op& op : block.ops) {
    for (mil::Block& inner : op.blocks) found = shorten_loops(inner) || found;
    if (op.kind != "while_loop") continue;
    found = true;
    std::vector<mil::ValuePtr> variables = op.inputs("loop_vars");
    variables.push_back(mil::int_value(0));
    op.set({"loop_vars", variables});
    const auto counter = [&] { return mil::make_value(variables.back()->type); };
    op.results.push_back(counter());

    mil::Builder builder;
    mil::Block& test = op.blocks[0];
    test.params.push_back(counter());
    const auto early = builder.add("less", {{"x", test.params.back()}, {"y", mil::int_value(20)}});
    test.results[0] = builder.add("logical_and", {{"x", test.results[0]}, {"y", early}});
    std::ranges::move(builder.take(), std::back_inserter(test.ops));

    mil::Block& body = op.blocks[1];
    body.params.push_back(counter());
    body.results.push_back(
        builder.add("add", {{"x", body.params.back()}, {"y", mil::int_value(1)}}));
    std::ranges::move(builder.take(), std::back_inserter(body.ops));
  }
  return found;
}

void compile_and_run(const std::string& text, const CompileOptions& options) try {
  const Program program = compile(text, options);
  Tensors inputs;
  for (const TensorSpec& spec : program.inputs()) {
    Shape shape = spec.shape;
    std::replace(shape.begin(), shape.end(), kFreeDim, kFreeSize);
    std::vector<std::int32_t> values(static_cast<std::size_t>(element_count(shape)));
    const std::size_t range = spec.dtype == DType::Bool ? 2 : 1 + text.size() % 7;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int>(i % range);
    const Tensor tensor(shape, spec.dtype, Device::Cpu);
    tensor.copy_from(std::span(values));
    inputs.emplace(spec.name, tensor);
  }
  program.run(inputs);
} catch (const Error&) {
  return;
}

std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

std::size_t store(const std::string& text, std::uint8_t* data, std::size_t room) {
  return text.copy(reinterpret_cast<char*>(data), room);
}

}  // namespace

// A shape that a run computes escapes `is_slow`, so the machine is made to look small as well.
extern "C" void* __real_mmap(void*, std::size_t, int, int, int, off_t);
extern "C" void* __wrap_mmap(void* address, std::size_t size, int protection, int flags, int file,
                             off_t offset) {
  constexpr std::size_t kLargest = std::size_t{72} << 20;  // A slab of packed weights fits.
  return size > kLargest ? MAP_FAILED : __real_mmap(address, size, protection, flags, file, offset);
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) try {
  fuzz::Dice dice(seed);
  const std::size_t kind = dice.below(16);
  if (kind == 0) return LLVMFuzzerMutate(data, size, room);
  const auto change = kind < 3 ? fuzz::with_argument_changed : fuzz::with_word_changed;
  return store(change(as_text(data, size), dice), data, room);
} catch (const Error&) {
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second,
                                                 std::size_t second_size, std::uint8_t* out,
                                                 std::size_t room, unsigned seed) try {
  fuzz::Dice dice(seed);
  return store(fuzz::chained(as_text(first, first_size), as_text(second, second_size), dice), out,
               room);
} catch (const Error&) {
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string text(as_text(data, size));
  try {
    mil::Module module = mil::parse(text);
    if (is_slow(module.function().body)) return -1;
    for (mil::Function& function : module.functions) {
      if (shorten_loops(function.body)) text = mil::print(module);
    }
  } catch (const Error&) {
    return -1;
  }
  const char* const chip = size % 2 == 0 ? "M1" : "M4";
  compile_and_run(text, {.device = Device::Cpu, .threads = 1});
  compile_and_run(text, {.emulate = chip, .threads = 1});
  compile_and_run(text, {.emulate = chip, .verbatim = true, .threads = 1});
  return 0;
}
