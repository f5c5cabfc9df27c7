#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/partition/partition.hpp"

namespace aneext::compiler {
namespace {

// Splits one cluster into pieces that are each as long as the limit on ports allows.
class PortSplitter {
 public:
  PortSplitter(const Cluster& cluster, const std::vector<Unit>& units)
      : units_(units), order_(cluster.units) {
    name_outputs_early();
    for (const ValuePtr& input : cluster.inputs) lives_[input.get()] = {};
    for (std::size_t at = 0; at < order_.size(); ++at) {
      for_each_read(at, [&](const mil::Value*, Life& life) { life.last_read = at; });
      for (const ValuePtr& result : op_at(at).results) lives_[result.get()] = {at, at};
    }
    for (const ValuePtr& output : cluster.outputs) lives_.at(output.get()).last_read = kOutside;
  }

  void append_pieces(std::vector<Cluster>& clusters) {
    for (std::size_t first = 0; first < order_.size();) {
      Cluster& piece =
          clusters.emplace_back(Cluster{.device = Device::Ane, .follows_port_limit = first > 0});
      for (const std::size_t end = end_of_piece(first); first < end; ++first) {
        piece.units.push_back(order_[first]);
        piece.multiply_adds += units_[order_[first]].multiply_adds;
      }
    }
  }

 private:
  static constexpr std::size_t kOutside = kNoSource;

  // Positions in `order_`.
  struct Life {
    std::size_t defined = kOutside;
    std::size_t last_read = kOutside;
  };

  const Op& op_at(std::size_t at) const { return units_[order_[at]].op(); }

  template <class Visit>
  void for_each_read(std::size_t at, Visit visit) {
    ValueSet seen;
    mil::for_each_operand(op_at(at), [&](const ValuePtr& value) {
      const auto found = lives_.find(value.get());
      if (found != lives_.end() && seen.insert(value.get()).second)
        visit(value.get(), found->second);
    });
  }

  // The ops that name the model's outputs come last. Left there, each would cost two more ports.
  void name_outputs_early() {
    std::unordered_map<const mil::Value*, std::size_t> producers;
    std::unordered_map<std::size_t, std::size_t> places;
    for (const std::size_t index : order_) {
      const Op& op = units_[index].op();
      const bool names = op.kind == "identity" && producers.contains(op.input("x").get());
      places[index] = names ? producers.at(op.input("x").get()) : index;
      for (const ValuePtr& result : op.results) producers[result.get()] = places[index];
    }
    std::ranges::stable_sort(order_, {}, [&](std::size_t index) { return places.at(index); });
  }

  // A longer piece can need fewer ports, so the search ends only when the lasting ones are too
  // many.
  std::size_t end_of_piece(std::size_t first) {
    ValueSet inputs;
    std::size_t outputs = 0;
    std::size_t pending = 0;  // Results that only later units of the cluster read.
    std::size_t end = first + 1;
    for (std::size_t at = first;
         at < order_.size() && inputs.size() + outputs <= limits::kEnginePorts; ++at) {
      for_each_read(at, [&](const mil::Value* value, const Life& life) {
        if (life.defined == kOutside || life.defined < first) {
          inputs.insert(value);
        } else if (life.last_read == at) {
          --pending;
        }
      });
      for (const ValuePtr& result : op_at(at).results) {
        const std::size_t last_read = lives_.at(result.get()).last_read;
        if (last_read != at) ++(last_read == kOutside ? outputs : pending);
      }
      if (inputs.size() + outputs + pending <= limits::kEnginePorts) end = at + 1;
    }
    return end;
  }

  const std::vector<Unit>& units_;
  std::vector<std::size_t> order_;
  std::unordered_map<const mil::Value*, Life> lives_;
};

}  // namespace

void split_at_port_limit(std::vector<Cluster>& clusters, const std::vector<Unit>& units,
                         const Values& results) {
  if (std::ranges::none_of(clusters, &Cluster::has_too_many_ports)) return;
  for (Cluster& cluster : std::exchange(clusters, {})) {
    if (cluster.has_too_many_ports()) {
      PortSplitter(cluster, units).append_pieces(clusters);
    } else {
      cluster.inputs = cluster.outputs = {};
      clusters.push_back(std::move(cluster));
    }
  }
  connect(clusters, units, results);
}

}  // namespace aneext::compiler
