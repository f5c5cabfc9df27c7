#include "runtime/culprits/search.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/excerpts.hpp"
#include "core/text.hpp"

namespace aneext::runtime {
namespace {

using compiler::Positions;

// The segment has failed by both routes, and two pieces will take its place.
constexpr int kCompilesPerRound = 4;
constexpr std::size_t kLongestSuspect = 4;

// After this many of a form have failed and none has passed, the others are not tried. A wrong op
// can pass on the values of a probe, so its twins get less benefit of the doubt.
int failures_to_generalize(backends::Fault fault) {
  return fault == backends::Fault::Wrong ? 2 : 3;
}

Positions run_of(std::size_t begin, std::size_t end) {
  Positions positions(end - begin);
  std::iota(positions.begin(), positions.end(), begin);
  return positions;
}

}  // namespace

/// The search of one segment.
class CulpritSearch::Trials {
 public:
  Trials(CulpritSearch& search, const compiler::Excerpts& ops, backends::Inquiry& inquiry)
      : search_(search),
        suspects_(search.suspects_),
        ops_(ops),
        inquiry_(inquiry),
        free_(run_of(0, ops.size())) {}

  std::vector<Culprit> run() {
    try_suspects();
    if (culprits_.empty() && !find_another()) return {};
    // A refusal would show again when the pieces are loaded. A wrong answer might not, since they
    // are then verified on other values.
    if (inquiry_.fault() == backends::Fault::Wrong) {
      while (!free_.empty() && !passes(free_)) {
        if (!find_another()) break;
      }
    }
    std::ranges::sort(culprits_, {}, &Culprit::positions);
    return std::move(culprits_);
  }

 private:
  /// False also where there is no evidence: the ops cannot be cut out, or no compile is left.
  bool fails(const Positions& positions) {
    if (const auto known = results_.find(positions); known != results_.end()) return known->second;
    ran_out_ = search_.compiles_left_ <= 0;
    if (ran_out_) return false;
    const std::optional<backends::Excerpt> part = ops_.cut_out(positions);
    if (!part) return false;
    --search_.compiles_left_;
    return results_[positions] = inquiry_.recurs_in(*part);
  }

  bool passes(const Positions& positions) {
    return !fails(positions) && results_.contains(positions);
  }

  // From here to `narrow_combination`, indices count the ops that are still free.
  Positions free_run(std::size_t begin, std::size_t end) const {
    return {free_.data() + begin, free_.data() + end};
  }

  bool fails(std::size_t begin, std::size_t end) { return fails(free_run(begin, end)); }

  bool find_another() {
    Positions positions = narrow();
    if (positions.empty()) return false;
    convict({std::move(positions), !ran_out_});
    try_suspects();
    return true;
  }

  /// A set that fails, as small as can be found; empty if even the whole does not fail again.
  Positions narrow() {
    // If one op is the cause, it is in the first half or else in the second.
    std::size_t begin = 0;
    std::size_t end = free_.size();
    std::size_t low = begin;
    for (std::size_t high = end; high - low > 1;) {
      const std::size_t middle = std::midpoint(low, high);
      if (fails(low, middle)) {
        begin = low;
        end = high = middle;
      } else {
        low = middle;
      }
    }
    if (fails(low, low + 1)) return {free_[low]};
    if (!fails(begin, end) && !ran_out_) return {};
    return narrow_combination(begin, end);
  }

  /// Shortens a run that fails from its end, and then from its beginning.
  Positions narrow_combination(std::size_t begin, std::size_t end) {
    for (std::size_t sound = begin; end - sound > 1;) {
      const std::size_t middle = std::midpoint(sound, end);
      (fails(begin, middle) ? end : sound) = middle;
    }
    // An op that its half hid, and two neighbours, are the likeliest.
    for (std::size_t length = 1; length <= 2 && length < end - begin; ++length) {
      if (fails(end - length, end)) return free_run(end - length, end);
    }
    if (end - begin <= 2) return free_run(begin, end);
    for (std::size_t sound = end - 2; sound - begin > 1;) {
      const std::size_t middle = std::midpoint(begin, sound);
      (fails(middle, end) ? begin : sound) = middle;
    }
    const Positions ends{free_[begin], free_[end - 1]};
    return fails(ends) ? ends : free_run(begin, end);
  }

  std::string key_of(const Positions& positions,
                     std::string (compiler::Excerpts::*describe)(std::size_t) const) const {
    std::string key = cat(static_cast<int>(inquiry_.fault()));
    for (const std::size_t position : positions) key += cat("\n", (ops_.*describe)(position));
    return key;
  }
  std::string names_of(const Positions& run) const {
    return key_of(run, &compiler::Excerpts::name);
  }
  std::string forms_of(const Positions& run) const {
    return key_of(run, &compiler::Excerpts::form);
  }

  void convict(Culprit culprit) {
    const Positions& run = culprit.positions;
    if (culprit.is_minimal && run.size() <= kLongestSuspect &&
        run == run_of(run.front(), run.back() + 1)) {
      suspects_.lengths.insert(run.size());
      suspects_.names.insert(names_of(run));
      ++suspects_.forms[forms_of(run)].failures;
    }
    std::erase_if(free_, [&](std::size_t op) { return std::ranges::binary_search(run, op); });
    culprits_.push_back(std::move(culprit));
  }

  // From the end, since bisection finds the first: the ones that are tried then lie far apart.
  void try_suspects() {
    for (const std::size_t length : std::set(suspects_.lengths)) {
      for (std::size_t end = ops_.size(); end >= length; --end) {
        Positions run = run_of(end - length, end);
        if (std::ranges::includes(free_, run) && fails_like_a_culprit(run))
          convict({std::move(run)});
      }
    }
  }

  bool fails_like_a_culprit(const Positions& run) {
    const std::string form = forms_of(run);
    if (!suspects_.forms.contains(form) && !suspects_.names.contains(names_of(run))) return false;
    Suspects::Record& record = suspects_.forms[form];
    if (record.has_passed) return false;
    if (record.failures >= failures_to_generalize(inquiry_.fault()) || fails(run)) return true;
    record.has_passed = !ran_out_;
    return false;
  }

  CulpritSearch& search_;
  Suspects& suspects_;
  const compiler::Excerpts& ops_;
  backends::Inquiry& inquiry_;
  std::map<Positions, bool> results_;
  std::vector<Culprit> culprits_;
  Positions free_;  ///< The ops that are in none of them.
  bool ran_out_ = false;
};

std::vector<Culprit> CulpritSearch::find(const compiler::Excerpts& ops,
                                         backends::Inquiry& inquiry) {
  if (ops.size() == 0 || device_works_ == false) return {};
  if (!device_works_ || compiles_left_ > 0) {
    --compiles_left_;
    device_works_ = inquiry.device_works();
    if (!*device_works_) return {};
  }
  std::vector<Culprit> culprits = Trials(*this, ops, inquiry).run();
  compiles_left_ -= kCompilesPerRound;
  return culprits;
}

}  // namespace aneext::runtime
