#include "compiler/report/report.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <memory>
#include <new>
#include <unordered_map>
#include <utility>

#include "compiler/placement.hpp"
#include "compiler/report/estimate.hpp"
#include "compiler/report/written.hpp"
#include "compiler/work.hpp"
#include "mil/composite.hpp"
#include "mil/model_files.hpp"

namespace aneext::compiler {
namespace {

// What is known of an op of the model from the units that stand for it.
struct Evidence {
  std::vector<Note> preparation;
  std::vector<Note> on_engine;
  std::vector<Note> on_cpu;
  bool is_weight = false;
};

std::vector<Evidence> gather_evidence(const Compilation& compilation) {
  std::vector<Evidence> evidence(compilation.source().body.ops.size());
  for (const auto& [source, note] : compilation.prepared().notes)
    evidence[source].preparation.push_back(note);
  std::unordered_map<const mil::Value*, std::size_t> sources;
  for (const Unit& unit : compilation.units()) {
    if (unit.source() == kNoSource) {
      // It names an output, and carries out the reshapes and transposes that were put off.
      const auto source = sources.find(unit.op().input("x").get());
      for (const Note& note : unit.lowered.notes) {
        if (source != sources.end() && note.verdict != Verdict::Accepted)
          evidence[source->second].on_engine.push_back(note);
      }
      continue;
    }
    for (const ValuePtr& result : unit.op().results) {
      if (unit.suits_engine()) sources[result.get()] = unit.source();
    }
    Evidence& op = evidence[unit.source()];
    op.is_weight = op.is_weight || unit.is_weight;
    op.on_engine.insert(op.on_engine.end(), unit.lowered.notes.begin(), unit.lowered.notes.end());
    if (unit.lowered.refusal) op.on_cpu.push_back(*unit.lowered.refusal);
  }
  return evidence;
}

std::vector<Note> weigh(const Op& op, Evidence evidence, bool on_engine) {
  std::vector<Note> notes;
  if (!evidence.on_engine.empty() || (on_engine && evidence.on_cpu.empty()))
    notes = std::move(evidence.preparation);
  notes.insert(notes.end(), evidence.on_engine.begin(), evidence.on_engine.end());
  for (Note& note : evidence.on_cpu) {
    if (!evidence.on_engine.empty())
      note = {Verdict::Rewritten, note.rule, "a part of it runs on the CPU: " + note.message};
    notes.push_back(std::move(note));
  }
  if (!notes.empty()) return notes;
  if (!on_engine)
    return {{Verdict::Cpu, Rule::DispatchCost, "it runs with the op that it is merged into"}};
  if (has_trait(op, Trait::ReadsState | Trait::WritesState))
    return {{Verdict::Rewritten, Rule::Fp16Ports,
             "the state becomes a pair of ports, and stays in its surfaces"}};
  if (evidence.is_weight)
    return {{Verdict::Accepted, op.is_constexpr() ? Rule::StreamedWeights : Rule::BakedConstants,
             "it gives a weight"}};
  return {{Verdict::Rewritten, Rule::None, "it is merged with the ops around it"}};
}

// The worst first, without repeats, and with no bare acceptance beside anything else.
void sort_notes(std::vector<Note>& notes) {
  std::ranges::stable_sort(notes, std::greater(), [](const Note& note) {
    // Every linear layer becomes a convolution, so anything else says more.
    return std::pair(note.verdict, note.rule != Rule::ConvForMatmul);
  });
  std::vector<Note> kept;
  for (Note& note : notes) {
    const bool says_nothing = note.message.empty() && !kept.empty();
    if (!says_nothing && std::ranges::find(kept, note) == kept.end())
      kept.push_back(std::move(note));
  }
  notes = std::move(kept);
}

// Weights that were not read are zeros here, which the system maps only if they are touched.
std::string text_of(mil::Function function) {
  mil::Substitution stand_ins;
  for (Op& op : function.body.ops) {
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (!value->constant || value->constant->has_data() || stand_ins.contains(value)) return;
      const std::size_t size = byte_size(value->type.dtype, shape_of(value));
      const std::shared_ptr<void> zeros(std::calloc(size, 1), std::free);
      if (!zeros) throw std::bad_alloc();
      stand_ins[value] = mil::make_value(
          mil::make_constant(value->type.dtype, shape_of(value), Bytes(zeros.get(), size, zeros)),
          value->name);
    });
    mil::substitute(op, stand_ins);
  }
  std::string text;
  const std::vector<mil::ModelFile> files = mil::to_files({.functions = {std::move(function)}});
  for (const Bytes& piece : files[0].pieces) text += piece.text();
  return text;
}

std::vector<Note> memory_warnings(const mil::Function& function, const Target& target) {
  constexpr double kBytesOnChip = 32e6;
  const auto megabytes = [](double bytes) { return cat(std::round(bytes / 1e5) / 10, " MB"); };
  const Op* largest = nullptr;
  double largest_operand = 0;
  double largest_total = 0;
  for (const Op& op : function.body.ops) {
    if (op.is_constexpr() || op.results.empty()) continue;
    double total = static_cast<double>(stored_bytes(op.results[0]));
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      const auto bytes = static_cast<double>(stored_bytes(value));
      total += bytes;
      if (bytes <= largest_operand) return;
      largest_operand = bytes;
      largest = &op;
    });
    largest_total = std::max(largest_total, total);
  }
  std::vector<Note> warnings;
  if (largest_operand > target.operand_bytes) {
    warnings.push_back(
        {Verdict::Accepted, Rule::OnChipMemory,
         cat(largest->describe(), " has an operand of ", megabytes(largest_operand), "; above ",
             megabytes(target.operand_bytes), " the engine is reported to slow down")});
  }
  if (largest_total > kBytesOnChip) {
    warnings.push_back({Verdict::Accepted, Rule::OnChipMemory,
                        cat("one op touches ", megabytes(largest_total), "; above ",
                            megabytes(kBytesOnChip), " the engine is reported to slow down")});
  }
  return warnings;
}

// An op that keeps its kind can still have needed another shape, or its parameters spelled out.
void note_repairs(const Op& op, const mil::Block& written, const Target& target,
                  std::vector<Note>& notes) {
  std::vector<Note> faults = judge_shapes(op, target);
  if (op.origin.source < written.ops.size() && written.ops[op.origin.source].kind == op.kind)
    std::ranges::move(judge_parameters(written.ops[op.origin.source]), std::back_inserter(faults));
  for (const Note& fault : faults)
    notes.push_back(
        {Verdict::Rewritten, fault.rule, "it is repaired: as written, " + fault.message});
  sort_notes(notes);
}

std::vector<Finding> list_findings(const Compilation& compilation, const mil::Block& written) {
  // Such a model only writes back the states that it reads.
  if (compilation.clusters().empty()) return {};
  const std::vector<Op>& ops = compilation.source().body.ops;
  const std::vector<std::vector<std::size_t>> places = locate_ops(compilation);
  const auto is_engine = [&](std::size_t cluster) {
    return compilation.clusters()[cluster].device == Device::Ane;
  };
  std::vector<Evidence> evidence = gather_evidence(compilation);
  std::vector<Finding> findings(ops.size());
  // An op that was merged away takes the rule of the one that replaced it.
  std::unordered_map<const mil::Value*, Rule> reader_rules;
  for (std::size_t i = ops.size(); i-- > 0;) {
    const auto engine = std::ranges::find_if(places[i], is_engine);
    const bool on_engine = engine != places[i].end();
    findings[i] = {{ops[i].kind, ops[i].origin},
                   on_engine ? *engine : places[i][0],
                   weigh(ops[i], std::move(evidence[i]), on_engine)};
    sort_notes(findings[i].notes);
    if (on_engine && findings[i].notes[0].verdict == Verdict::Accepted)
      note_repairs(ops[i], written, compilation.target(), findings[i].notes);
    Rule& rule = findings[i].notes[0].rule;
    const Rule own = has_trait(ops[i], Trait::MovesData) ? Rule::Movement : Rule::Arithmetic;
    if (rule == Rule::None) rule = reader_rules.emplace(ops[i].results[0].get(), own).first->second;
    if (findings[i].notes[0].verdict != Verdict::Rewritten) continue;
    mil::for_each_operand(ops[i], [&](const ValuePtr& value) { reader_rules[value.get()] = rule; });
  }
  return findings;
}

void describe_program(SegmentReport& segment, const mil::Function& function, const Target& target) {
  segment.estimated_seconds = estimate_seconds(function, target);
  segment.mil = text_of(function);
  segment.warnings = memory_warnings(function, target);
}

}  // namespace

Report report_on(Compilation& compilation, const mil::Block& written) {
  Report report{list_findings(compilation, written)};
  for (const Cluster& cluster : compilation.clusters()) {
    const std::size_t index = report.segments.size();
    SegmentReport& segment = report.segments.emplace_back(
        SegmentReport{cluster.device, explain(compilation, index), cluster.multiply_adds});
    if (cluster.device != Device::Ane) continue;
    const mil::Function& sent = compilation.engine_function(index);
    Notes known;
    describe_program(
        segment,
        compilation.watches(index).reported.empty() ? sent : compilation.legalize(cluster, known),
        compilation.target());
    segment.guard_seconds =
        estimate_seconds(sent, compilation.target()) - segment.estimated_seconds;
  }
  return report;
}

Report report_verbatim(mil::Function& function, const Target& target) {
  mil::Block& body = function.body;
  mil::expand_composites(body);
  Report report;
  for (const Op& op : body.ops) {
    if (op.kind != "const")
      report.findings.push_back({{op.kind, op.origin}, 0, judge_parameters(op)});
  }
  mil::normalize(body);

  SegmentReport segment{Device::Ane, "the program runs as it was written"};
  const auto refuse_all = [&](const std::string& place, const Note& note) {
    if (note.verdict != Verdict::Cpu || segment.device == Device::Cpu) return;
    segment.device = Device::Cpu;
    segment.reason = cat(place, note.message, " (R", static_cast<int>(note.rule), ")");
  };
  const std::vector<std::vector<Note>> judged = judge_ops(body, target);
  for (std::size_t i = 0; i < body.ops.size(); ++i) {
    std::vector<Note>& notes = report.findings[i].notes;
    notes.insert(notes.begin(), judged[i].begin(), judged[i].end());
    sort_notes(notes);
    refuse_all(body.ops[i].describe() + ": ", notes[0]);
    segment.multiply_adds += multiply_adds(body.ops[i]);
  }
  if (const auto note = judge_ports(function, target)) refuse_all("", *note);
  if (segment.device == Device::Ane) describe_program(segment, function, target);
  report.segments.push_back(std::move(segment));
  return report;
}

}  // namespace aneext::compiler
