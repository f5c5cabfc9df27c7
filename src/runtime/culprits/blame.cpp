#include "runtime/culprits/blame.hpp"

#include <algorithm>
#include <locale>
#include <optional>
#include <sstream>
#include <utility>

#include "core/text.hpp"

namespace aneext::runtime {
namespace {

using backends::Fault;

constexpr const char* kWatchesFinding = "watches";

struct Findings {
  std::vector<Culprit> culprits = {};
  bool blames_watches = false;
};

// The segment's number of ops, and then a line for each culprit.
std::string to_findings(const std::vector<Culprit>& culprits, std::size_t ops) {
  if (culprits.empty()) return "";
  std::string text = cat(ops);
  for (const Culprit& culprit : culprits) {
    text += cat("\n", culprit.is_minimal ? 1 : 0);
    for (const std::size_t position : culprit.positions) text += cat(" ", position);
  }
  return text;
}

// None if they do not fit: two models can give the same function from different ops.
std::optional<std::vector<Culprit>> from_findings(const std::string& text, std::size_t ops) {
  std::vector<Culprit> culprits;
  std::istringstream lines(text);
  std::string line;
  if (std::getline(lines, line) && line != cat(ops)) return std::nullopt;
  while (std::getline(lines, line)) {
    std::istringstream numbers(line);
    numbers.imbue(std::locale::classic());
    Culprit& culprit = culprits.emplace_back();
    numbers >> culprit.is_minimal;
    for (std::size_t position = 0; numbers >> position;) culprit.positions.push_back(position);
    if (culprit.positions.empty() || std::ranges::max(culprit.positions) >= ops)
      return std::nullopt;
  }
  return culprits;
}

Findings recall_or_search(const compiler::Excerpts& ops, backends::Inquiry& inquiry,
                          CulpritSearch& search) {
  if (const std::optional<std::string> earlier = inquiry.earlier_findings()) {
    if (*earlier == kWatchesFinding && ops.with_watches()) return {.blames_watches = true};
    if (auto culprits = from_findings(*earlier, ops.size())) return {std::move(*culprits)};
  }
  try {
    std::vector<Culprit> culprits = search.find(ops, inquiry);
    const auto whole =
        culprits.empty() && !search.is_device_broken() ? ops.with_watches() : std::nullopt;
    const bool blames_watches = whole && inquiry.recurs_in(*whole);
    inquiry.conclude(blames_watches ? kWatchesFinding : to_findings(culprits, ops.size()));
    return {std::move(culprits), blames_watches};
  } catch (const DeviceError&) {
    // The machine has trouble of its own now, so there is nothing to conclude.
    return {};
  }
}

std::string first_few(std::vector<std::string> names) {
  constexpr std::size_t kNamed = 5;
  if (names.size() <= kNamed) return join(names);
  const std::size_t more = names.size() - kNamed;
  names.resize(kNamed);
  return cat(join(names), " and ", more, " more");
}

std::string name_ops(const compiler::Excerpts& ops, const compiler::Positions& positions) {
  std::vector<std::string> names;
  for (const std::size_t position : positions) names.push_back(ops.name(position));
  return first_few(std::move(names));
}

const char* clause_for(Fault fault) {
  return fault == Fault::Refused ? "Apple's compiler refuses"
         : fault == Fault::Wrong ? "the engine miscomputes"
                                 : "the engine cannot load or run";
}

}  // namespace

Blame find_blame(const compiler::Excerpts& ops, backends::Inquiry& inquiry, CulpritSearch& search) {
  const Findings findings = recall_or_search(ops, inquiry, search);
  Blame blame{.blames_watches = findings.blames_watches};
  std::vector<std::string> names;
  for (const Culprit& culprit : findings.culprits) {
    compiler::Positions moved = culprit.positions;
    std::string company;
    if (!culprit.is_minimal) {
      company = " or an op nearby (the search ran out of compiles)";
    } else if (moved.size() > 1 && inquiry.fault() == Fault::Wrong) {
      // All of them go: parting them could leave an error that `verify` no longer sees.
      company = " in this combination";
    } else if (moved.size() > 1) {
      company = cat(" after ", name_ops(ops, {moved.begin(), moved.end() - 1}));
      moved = {culprit.positions.back()};
    }
    names.push_back(name_ops(ops, moved) + company);
    for (std::size_t& position : moved) position = ops.source(position);
    blame.cpu_ops.push_back({std::move(moved), cat("on ", inquiry.machine(), ", ",
                                                   clause_for(inquiry.fault()), " it", company)});
  }
  blame.names = first_few(std::move(names));
  return blame;
}

}  // namespace aneext::runtime
