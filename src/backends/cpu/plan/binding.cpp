#include "backends/cpu/plan/binding.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "backends/convert.hpp"
#include "backends/cpu/plan/arena_pool.hpp"
#include "backends/loop_budget.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace aneext::backends::cpu {
namespace {

/// The addresses that a view can reach.
struct Extent {
  std::uintptr_t begin;
  std::uintptr_t end;
  std::size_t port;
};

Extent extent_of(const View& view, std::size_t port) {
  const Layout& layout = view.layout;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] < 0) {
      fail<InputError>("a tensor with a negative stride cannot be bound");
    }
  }
  const std::size_t bytes = layout.extent();
  if (bytes > view.buffer->size()) {
    fail<InputError>("a tensor of shape ", layout.shape, " needs ", bytes,
                     " bytes, but its buffer has ", view.buffer->size());
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(view.buffer->data());
  return {begin, begin + bytes, port};
}

class CpuBinding final : public HostBinding {
 public:
  CpuBinding(std::shared_ptr<const Schedule> schedule, std::vector<PortView> ports,
             std::size_t inputs)
      : schedule_(std::move(schedule)),
        share_(*schedule_->arenas),
        ports_(std::move(ports)),
        inputs_(inputs) {
    const std::vector<bool> shared = find_shared_memory();
    own_addresses_.reserve(ports_.size());
    for (std::size_t port = 0; port < ports_.size(); ++port) {
      own_addresses_.push_back(attach(port, shared[port]));
    }
    addresses_ = own_addresses_;
    storages_.resize(schedule_->storages.size());
  }

  bool borrow_input(std::size_t input, const void* data) override {
    if (!is_in_place(input) || ports_[input].is_state) return false;
    // No thunk writes an input.
    move_port(input, const_cast<std::byte*>(static_cast<const std::byte*>(data)));
    return true;
  }

  std::shared_ptr<Buffer> divert_output(std::size_t output) override {
    const std::size_t port = inputs_ + output;
    if (!is_in_place(port)) return nullptr;
    std::shared_ptr<Buffer> memory =
        schedule_->arenas->scratch().allocate(ports_[port].planned.size);
    move_port(port, memory->data());
    return memory;
  }

  void restore_ports() noexcept override {
    for (std::size_t port = 0; port < ports_.size(); ++port) move_port(port, own_addresses_[port]);
  }

  RunReport run() override {
    const ArenaPool::Loan arena(*schedule_->arenas);
    for (const Transfer& transfer : before_) transfer.run();
    return schedule_->files.read([&] {
      LoopBudget loops;
      run_thunks(schedule_->thunks, frame(arena.data(), loops));
      for (const Transfer& transfer : after_) transfer.run();
      return RunReport{.loop_iterations = loops.spent()};
    });
  }

  std::vector<OpTiming> profile() override {
    using Clock = std::chrono::steady_clock;
    std::vector<LabeledThunk> timed;
    std::vector<Clock::time_point> ends;
    ends.reserve(schedule_->thunks.size());
    for (const LabeledThunk& thunk : schedule_->thunks) {
      timed.push_back({[&](const Frame& frame) {
                         thunk.run(frame);
                         ends.push_back(Clock::now());
                       },
                       thunk.op});
    }
    for (const Transfer& transfer : before_) transfer.run();
    const ArenaPool::Loan arena(*schedule_->arenas);
    LoopBudget loops;
    const Frame timed_frame = frame(arena.data(), loops);
    const Clock::time_point start = Clock::now();
    run_thunks(timed, timed_frame);
    schedule_->files.require_unchanged();
    for (const Transfer& transfer : after_) transfer.run();

    std::vector<OpTiming> timings;
    std::uint64_t previous = 0;
    for (std::size_t index = 0; index < timed.size(); ++index) {
      const OpLabel& op = *timed[index].op;
      if (index == 0 || timed[index - 1].op.get() != &op) {
        timings.push_back({op.kind, op.describe(), previous});
      }
      previous = static_cast<std::uint64_t>(std::chrono::nanoseconds(ends[index] - start).count());
      timings.back().nanoseconds = previous - timings.back().start_nanoseconds;
    }
    return timings;
  }

 private:
  struct Transfer {
    Conversion conversion;
    const std::byte* from;
    std::byte* to;

    void run() const { conversion.run(from, to); }
  };

  bool is_in_place(std::size_t port) const {
    return own_addresses_[port] == ports_[port].view.buffer->data();
  }

  void move_port(std::size_t port, std::byte* address) {
    addresses_[port] = address;
    arena_ = nullptr;
  }

  std::byte* address_of(const Storage& storage) const {
    const auto position = static_cast<std::size_t>(storage.position);
    switch (storage.kind) {
      case Storage::Kind::Arena:
        return arena_ + position;
      case Storage::Kind::Input:
      case Storage::Kind::State:
        return addresses_[position];
      case Storage::Kind::Output:
        return addresses_[inputs_ + position];
      default:
        return const_cast<std::byte*>(storage.constant);
    }
  }

  Frame frame(std::byte* arena, LoopBudget& loops) {
    if (std::exchange(arena_, arena) != arena) {
      for (std::size_t index = 0; index < storages_.size(); ++index)
        storages_[index] = address_of(schedule_->storages[index]);
    }
    return {storages_.data(), schedule_->threads, loops};
  }

  bool is_updated_in_place(std::size_t input, std::size_t output) const {
    const auto pair = schedule_->in_place.find(output - inputs_);
    return pair != schedule_->in_place.end() && pair->second == input &&
           ports_[input].view.layout == ports_[output].view.layout;
  }

  /// The ports that a run could change through another port.
  std::vector<bool> find_shared_memory() const {
    std::vector<Extent> extents;
    for (std::size_t port = 0; port < ports_.size(); ++port) {
      const Extent extent = extent_of(ports_[port].view, port);
      if (extent.begin != extent.end) extents.push_back(extent);
    }
    std::ranges::sort(extents, {}, &Extent::begin);
    std::vector<bool> shared(ports_.size());
    for (auto a = extents.begin(); a != extents.end(); ++a) {
      for (auto b = a + 1; b != extents.end() && b->begin < a->end; ++b) {
        const auto [first, second] = std::minmax(a->port, b->port);
        if (second >= inputs_) {
          if (a->begin != b->begin || !is_updated_in_place(first, second)) shared[second] = true;
        } else if (ports_[first].is_state && ports_[second].is_state) {
          fail<InputError>("two states of one program cannot share memory");
        } else if (ports_[first].is_state || ports_[second].is_state) {
          shared[ports_[first].is_state ? second : first] = true;
        }
      }
    }
    return shared;
  }

  /// Where runs find the port.
  std::byte* attach(std::size_t port, bool shared) {
    const Layout& planned = ports_[port].planned;
    const Layout& given = ports_[port].view.layout;
    std::byte* const data = ports_[port].view.buffer->data();
    if (!shared && given.dtype == planned.dtype &&
        same_strides(planned.shape, given.strides, planned.strides) &&
        reinterpret_cast<std::uintptr_t>(data) % item_size(given.dtype) == 0) {
      return data;
    }
    std::byte* const staged = owned_.emplace_back(allocate_host(planned.size))->data();
    if (port < inputs_) before_.push_back({{given, planned}, data, staged});
    if (port >= inputs_ || ports_[port].is_state)
      after_.push_back({{planned, given}, staged, data});
    return staged;
  }

  std::shared_ptr<const Schedule> schedule_;
  ArenaPool::Share share_;
  std::byte* arena_ =
      nullptr;  ///< The one that `storages_` point into; null if they are out of date.
  std::vector<PortView> ports_;  ///< The inputs, then the outputs.
  std::size_t inputs_;
  std::vector<std::shared_ptr<Buffer>> owned_;
  std::vector<std::byte*> own_addresses_;  ///< Of each port.
  std::vector<std::byte*> addresses_;      ///< The same, unless a port has been moved.
  std::vector<std::byte*> storages_;
  std::vector<Transfer> before_;
  std::vector<Transfer> after_;
};

}  // namespace

std::unique_ptr<Binding> bind_schedule(std::shared_ptr<const Schedule> schedule,
                                       std::vector<PortView> inputs,
                                       std::vector<PortView> outputs) {
  const std::size_t count = inputs.size();
  for (PortView& output : outputs) inputs.push_back(std::move(output));
  return std::make_unique<CpuBinding>(std::move(schedule), std::move(inputs), count);
}

}  // namespace aneext::backends::cpu
