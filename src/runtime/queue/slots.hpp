#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "backends/buffer.hpp"
#include "core/limits.hpp"
#include "runtime/queue/claims.hpp"

// What synchronous runs, `set_parameters` and `close` need in order to live beside queues.
// Every wait here goes through runtime/queue/waiting.hpp: it lets go of Python's lock if the
// thread holds it, ends on Ctrl-C, and throws `Error` inside a queue's callback.
namespace aneext::runtime {

/// The memory of a request that others may share, by which requests are ordered.
struct Footprint {
  struct Use {
    std::shared_ptr<backends::Buffer> buffer;
    std::size_t size;  ///< Up to the tensor's last element; a surface goes on to the end of a page.
    bool reads;
    bool writes;
  };

  Footprint() = default;
  Footprint(const Footprint&) = delete;
  Footprint& operator=(const Footprint&) = delete;
  ~Footprint();

  /// Call it once, before the request first runs. It takes the scheduler's lock, and so will the
  /// destructor.
  void assign(std::vector<Use> all);

  std::vector<Use> uses;  ///< Inputs read, outputs write and states do both.
  Claims claims;

  /// This request has been told of the failures up to here. The scheduler's own.
  std::uint64_t known_failure = 0;
};

/// The 127 slots of one program, all its specialisations together.
class Slots {
 public:
  static constexpr std::uint32_t kCapacity = limits::kQueueDepth;

  Slots();
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;
  ~Slots();

  /// Holds a slot and the memory of `footprint` around a synchronous run. It first waits for a free
  /// slot, for a `Pause` to end, and for the earlier requests that conflict, queued or not. Throws
  /// `Error` once the program is closed, and `DeviceError` if a failed request left an input stale
  /// or overdue requests hold every slot. With a slot to spare and no conflict, it neither locks
  /// nor allocates.
  class Run {
   public:
    Run(Slots& slots, Footprint& footprint) : slots_(slots), footprint_(footprint) {
      const bool has_slot = slots.word_.fetch_add(1) < kCapacity;
      if (!footprint.claims.start_run() || !has_slot) slots.enter_slowly(footprint);
    }
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run() { slots_.leave(footprint_); }

    /// The run has failed, so the requests that wait for it must not read what it wrote.
    void fail_followers() const;

   private:
    Slots& slots_;
    Footprint& footprint_;
  };

  /// Waits for the work in flight, and holds back new work while it lives. Throws `DeviceError` if
  /// the engine keeps an overdue request.
  class Pause {
   public:
    explicit Pause(Slots& slots);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    Slots& slots_;
  };

  /// Refuses new work, and waits for what is in flight, each request until its deadline at most.
  /// Inside a callback it does not wait. The steps of a request that is still in flight must be
  /// left alone: it keeps them alive itself, for ever if need be. Repeatable.
  void close();

  /// Throws `Error` once the program is closed.
  void require_open() const;

 private:
  friend class Scheduler;

  static constexpr std::uint32_t kCountMask = (1U << 24) - 1;
  static constexpr std::uint32_t kPaused = 1U << 24;
  static constexpr std::uint32_t kClosed = 1U << 25;

  void enter_slowly(Footprint& footprint);
  void leave(const Footprint& footprint) noexcept {
    const bool is_awaited = footprint.claims.end_run();
    // Nobody waits on the slots unless they are full, paused or closed.
    if (word_.fetch_sub(1) >= kCapacity || is_awaited) wake();
  }
  void wake() noexcept;

  bool closed() const { return (word_.load() & kClosed) != 0; }
  std::uint32_t used() const { return word_.load() & kCountMask; }
  bool has_room() const { return word_.load() < kCapacity; }
  bool try_take();
  bool has_turn() const { return turns_ < engine_depth_; }
  /// Throws if the program is closed, or overdue requests hold every slot.
  void require_usable() const;

  /// The slots in use, and the flags above.
  std::atomic<std::uint32_t> word_{0};

  // Under the scheduler's lock.
  std::uint32_t dispatched_ = 0;  ///< Queued requests that wait for no event and no other request.
  std::uint32_t overdue_ = 0;
  std::uint32_t turns_ = 0;         ///< Steps on the engine or bound for it, but for event waiters.
  std::uint32_t engine_depth_ = 0;  ///< The most turns. Opening a queue sets it.
};

}  // namespace aneext::runtime
