#include "compiler/excerpts.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/text.hpp"

namespace aneext::compiler {

Excerpts::Excerpts(Compilation& compilation, std::size_t cluster)
    : compilation_(compilation), index_(cluster), cluster_(compilation.clusters()[cluster]) {
  std::map<std::size_t, std::vector<std::size_t>> by_source;
  for (const std::size_t unit : cluster_.units)
    by_source[compilation.units()[unit].source()].push_back(unit);
  // Those only hand out results.
  by_source.erase(kNoSource);
  for (auto& [source, units] : by_source) ops_.push_back({source, std::move(units)});
}

std::string Excerpts::name(std::size_t position) const {
  const std::vector<Op>& all = compilation_.source().body.ops;
  const Op& op = all[source(position)];
  std::vector<std::string> kinds;
  for (const std::size_t unit : ops_[position].units) {
    const std::string& kind = compilation_.units()[unit].op().kind;
    if (std::ranges::count(kinds, kind) == 0) kinds.push_back(kind);
  }
  std::vector<std::string> details;
  if (op.origin.label.empty())
    details.push_back(cat("op ", source(position) + 1, " of ", all.size()));
  // A pattern such as attention goes by the name of its last op.
  if (kinds != std::vector{op.kind}) details.push_back(cat("run as ", join(kinds)));
  return details.empty() ? op.describe() : cat(op.describe(), " (", join(details, "; "), ")");
}

std::string Excerpts::form(std::size_t position) const {
  constexpr std::int64_t kLongestOption = 10;  // A longer constant counts as a weight.
  std::string text;
  for (const std::size_t unit : ops_[position].units) {
    const Op& op = compilation_.units()[unit].op();
    text += op.kind;
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      text += cat(" ", mil::to_string(value->type));
      if (!value->constant) return;
      text += cat("=", join(value->constant->strings));
      if (value->type.is_tensor() && count_of(value) <= kLongestOption)
        text += value->constant->data.text();
    });
  }
  return text;
}

std::optional<backends::Excerpt> Excerpts::cut_out(const Positions& positions) const {
  const std::vector<Unit>& units = compilation_.units();
  std::vector<bool> chosen(units.size());
  for (const std::size_t position : positions) {
    for (const std::size_t unit : ops_[position].units) chosen[unit] = true;
  }
  // With all other units after it, it takes and gives whatever it shares with them.
  std::vector<Cluster> parts{{Device::Ane}, {Device::Cpu}};
  for (const std::size_t unit : cluster_.units) {
    if (chosen[unit]) parts[0].units.push_back(unit);
  }
  for (std::size_t unit = 0; unit < units.size(); ++unit) {
    if (!chosen[unit] && !units[unit].is_weight) parts[1].units.push_back(unit);
  }
  connect(parts, units, compilation_.prepared().body.results);
  const Cluster& part = parts[0];
  if (part.inputs.empty() || part.outputs.empty() || part.has_too_many_ports()) return std::nullopt;

  Notes notes;
  mil::Function function = compilation_.legalize(part, notes);
  const auto refuses = [](const auto& note) { return note.second.verdict == Verdict::Cpu; };
  if (std::ranges::any_of(notes, refuses)) return std::nullopt;
  // The same work, but giving what the part takes.
  const Cluster source{Device::Ane, cluster_.units, cluster_.inputs, part.inputs};
  return backends::Excerpt{std::move(function), [&compilation = compilation_, source] {
                             Notes ignored;
                             return compilation.legalize(source, ignored);
                           }};
}

std::optional<backends::Excerpt> Excerpts::with_watches() const {
  if (compilation_.watches(index_).reported.empty()) return std::nullopt;
  return backends::Excerpt{compilation_.engine_function(index_)};
}

}  // namespace aneext::compiler
