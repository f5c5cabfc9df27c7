#include "compiler/report/numerics.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <unordered_map>
#include <utility>

#include "compiler/precision/emulation.hpp"
#include "compiler/precision/judge.hpp"
#include "compiler/work.hpp"
#include "core/dtype.hpp"

namespace aneext::compiler {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

double rounded(double value) {
  return value >= 100 ? std::round(value) : std::round(value * 10) / 10;
}

// The op gives the model's values times 2^exponent.
Note explain_divergence(const Op& op, const Difference& difference, int exponent = 0,
                        const char* when = "on these inputs") {
  const std::string& kind = op.kind;
  if (difference.misses_nan && !difference.overflows()) {
    return {Verdict::Uncertain, Rule::NoNan,
            cat(when, " it gives NaN in fp32, and a number on the engine")};
  }
  if (!difference.overflows()) {
    const bool is_table = kind == "sigmoid" || kind == "tanh" || kind == "gelu" || kind == "sin" ||
                          kind == "cos" || kind == "atan";
    return {Verdict::Uncertain,
            is_table                ? Rule::ActivationTables
            : multiply_adds(op) > 0 ? Rule::FixedPointSums
                                    : Rule::Fp16Range,
            cat(when, " it strays from fp32 by ", rounded(100 * difference.error), "%")};
  }
  const bool is_power = kind == "exp" || kind == "square" || kind == "pow";
  return {Verdict::Uncertain,
          multiply_adds(op) > 0 ? Rule::ProductRange
          : is_power            ? Rule::ExpOverflow
                                : Rule::Fp16Range,
          cat(when, " it overflows: in fp32 its values reach ",
              rounded(std::ldexp(difference.largest, -exponent)))};
}

class Tracer {
 public:
  Tracer(Compilation& compilation, double tolerance)
      : compilation_(compilation), body_(compilation.prepared().body), tolerance_(tolerance) {}

  Numerics run(const Constants& arguments) {
    Constants overwritten = arguments;
    Constants expected = Runner(compilation_.source()).run(overwritten);
    // Of a patched output, the engine gives only the new elements.
    if (!compilation_.prepared().output_patches.empty()) {
      Prepared unfolded{compilation_.source().body};
      unfold_states(unfolded);
      expected = run_body(compilation_.source(), std::move(unfolded.body), arguments);
    }
    try {
      Memory exact;
      exact.write(body_.params, arguments);
      Memory emulated = exact;
      trace_ops(exact, emulated);
      if (can_run_whole()) {
        compare_outputs(expected, Emulation(compilation_).run(arguments));
      } else {
        compare_outputs(exact.read(body_.results), emulated.read(body_.results));
      }
    } catch (const InputError& error) {
      // The model takes these inputs, so it was the engine's values that made an index invalid.
      numerics_.output_errors.assign(compilation_.source().outputs.size(), kInfinite);
      blame_model(false, cat("with the engine's values the run fails: ", error.what()));
    }
    return numerics_;
  }

  std::vector<Divergence> strays(const Constants& arguments) {
    mends_ = true;
    Memory exact;
    exact.write(body_.params, arguments);
    Memory emulated = exact;
    try {
      trace_ops(exact, emulated);
    } catch (const InputError&) {
      // The engine's values made an index invalid. What strayed before that is known.
      return strays_;
    }
    return strays_;
  }

 private:
  int exponent_of(const ValuePtr& value) const {
    const PlannedRanges& planned = compilation_.prepared().planned;
    return planned.contains(value) ? planned.at(value).exponent : 0;
  }

  // Two runs of a random op differ. With nothing for the engine, a model runs as it was written.
  bool can_run_whole() const {
    return !draws_random_numbers(compilation_.source()) &&
           std::ranges::count(compilation_.clusters(), Device::Ane, &Cluster::device) > 0;
  }

  void blame_model(bool overflows, std::string message) {
    if (numerics_.first) return;
    numerics_.first = {kNoSource, overflows,
                       Note{Verdict::Uncertain, Rule::Fp16Range, std::move(message)}};
  }

  // A rewrite that spans several ops can change a result though each op is right on its own.
  void compare_outputs(const Constants& expected, const Constants& got) {
    const std::vector<std::string>& names = compilation_.source().outputs;
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Difference difference = compare(*expected[i], *got[i]);
      const double error = difference.error;
      numerics_.output_errors.push_back(error);
      if (error <= tolerance_ || !is_float(body_.results[i]->type.dtype)) continue;
      blame_model(std::isinf(error) && !difference.misses_nan,
                  cat("on these inputs the output ", quote(names[i]),
                      difference.misses_nan ? " is NaN in fp32 and a number on the engine"
                      : std::isinf(error)   ? " overflows"
                                          : cat(" strays from fp32 by ", rounded(100 * error), "%"),
                      ", though no op does on its own"));
    }
  }

  // Each op of the engine is a step, and so is each whole segment of the CPU.
  std::vector<Cluster> split_into_steps() const {
    std::vector<Cluster> steps;
    for (const Cluster& cluster : compilation_.clusters()) {
      if (cluster.device == Device::Cpu) steps.push_back({cluster.device, cluster.units});
      for (std::size_t i = 0; cluster.device == Device::Ane && i < cluster.units.size(); ++i) {
        steps.push_back({cluster.device, {cluster.units[i]}});
      }
    }
    connect(steps, compilation_.units(), body_.results);
    return steps;
  }

  // Inside a rewrite, a negligible term may vanish altogether.
  bool is_inner_step(std::size_t index) const {
    const std::vector<Unit>& units = compilation_.units();
    const std::size_t source = units[index].source();
    return source != kNoSource && index + 1 < units.size() && units[index + 1].source() == source;
  }

  void run_step(const Cluster& step, Device device, Memory& memory) {
    ClusterRunner(compilation_, step, device).run(memory);
  }

  void compare_results(const Cluster& step, const Constants& exact, const Constants& emulated) {
    for (std::size_t i = 0; i < step.outputs.size() && !numerics_.first; ++i) {
      if (!is_float(step.outputs[i]->type.dtype)) continue;
      const Difference difference = compare(*exact[i], *emulated[i]);
      const bool overflows = difference.overflows();
      if (difference.error <= tolerance_ || (!overflows && is_inner_step(step.units[0]))) continue;
      const Unit& unit = compilation_.units()[step.units[0]];
      numerics_.first = {unit.source(), overflows,
                         explain_divergence(unit.op(), difference, exponent_of(step.outputs[i]))};
    }
  }

  // Each that strays gets its right values, so that those after it are judged on their own.
  void mend_results(const Cluster& step, const Memory& exact, Memory& emulated) {
    for (const ValuePtr& value : step.outputs) {
      if (!is_float(value->type.dtype) || !value->type.is_tensor()) continue;
      const Constants right = exact.read({value});
      const Difference difference = compare(*right[0], *emulated.read({value})[0]);
      if (difference.error <= tolerance_) continue;
      const std::size_t index = *std::ranges::find_if(step.units, [&](std::size_t unit) {
        return std::ranges::count(compilation_.units()[unit].op().results, value) > 0;
      });
      const Unit& unit = compilation_.units()[index];
      if (unit.source() == kNoSource || (!difference.overflows() && is_inner_step(index))) continue;
      strays_.push_back(
          {unit.source(), difference.overflows(),
           explain_divergence(unit.op(), difference, exponent_of(value), "on the samples")});
      emulated.write({value}, right);
    }
  }

  void trace_ops(Memory& exact, Memory& emulated) {
    const std::vector<Cluster> steps = split_into_steps();
    std::unordered_map<const mil::Value*, const Cluster*> last_reader;
    for (const Cluster& step : steps) {
      for (const ValuePtr& input : step.inputs) last_reader[input.get()] = &step;
    }
    for (const Cluster& step : steps) {
      const bool is_shared =
          step.device == Device::Cpu && exact.read(step.inputs) == emulated.read(step.inputs);
      run_step(step, Device::Cpu, exact);
      if (is_shared) {
        for (const Values* values : {&step.inputs, &step.outputs})
          emulated.write(*values, exact.read(*values));
      } else {
        run_step(step, step.device, emulated);
      }
      if (mends_) {
        mend_results(step, exact, emulated);
      } else if (step.device == Device::Ane) {
        compare_results(step, exact.read(step.outputs), emulated.read(step.outputs));
      }
      for (const ValuePtr& input : step.inputs) {
        if (last_reader[input.get()] != &step) continue;
        exact.forget(input);
        emulated.forget(input);
      }
    }
  }

  Compilation& compilation_;
  const mil::Block& body_;
  double tolerance_;
  Numerics numerics_;
  bool mends_ = false;
  std::vector<Divergence> strays_;
};

}  // namespace

Numerics trace_numerics(Compilation& compilation, const Constants& arguments, double tolerance) {
  return Tracer(compilation, tolerance).run(arguments);
}

std::vector<Divergence> find_strays(Compilation& compilation, const Constants& arguments,
                                    double tolerance) {
  return Tracer(compilation, tolerance).strays(arguments);
}

Numerics trace_verbatim(const mil::Function& function, Chip chip, const Constants& arguments,
                        double tolerance) {
  // One run shows every value, with the faults of the ops that fail only together.
  mil::Function probe = function;
  ValueSet outputs;
  for (const ValuePtr& result : function.body.results) outputs.insert(result.get());
  for (const Op& op : function.body.ops) {
    for (const ValuePtr& result : op.results) {
      if (op.is_constexpr() || !is_float(result->type.dtype) || outputs.contains(result.get()))
        continue;
      probe.outputs.push_back(cat("value ", probe.outputs.size()));
      probe.body.results.push_back(result);
    }
  }
  Constants overwritten = arguments;
  const Constants exact = Runner(probe).run(overwritten);
  overwritten = arguments;
  const Constants emulated = Runner(probe, chip).run(overwritten);

  Numerics numerics;
  std::unordered_map<const mil::Value*, Difference> strays;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    const Difference difference = compare(*exact[i], *emulated[i]);
    const ValuePtr& value = probe.body.results[i];
    if (i < function.outputs.size()) numerics.output_errors.push_back(difference.error);
    if (difference.error > tolerance && is_float(value->type.dtype))
      strays[value.get()] = difference;
  }
  for (std::size_t i = function.body.ops.size(); i-- > 0;) {
    const Op& op = function.body.ops[i];
    for (const ValuePtr& result : op.results) {
      if (const auto found = strays.find(result.get()); found != strays.end())
        numerics.first = {i, found->second.overflows(), explain_divergence(op, found->second)};
    }
  }
  return numerics;
}

}  // namespace aneext::compiler
