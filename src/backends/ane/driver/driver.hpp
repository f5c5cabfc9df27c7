#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "aneext/error.hpp"
#include "backends/backend.hpp"
#include "core/chip.hpp"

// Apple's frameworks, with no Apple type in sight. Everything here is safe from many threads. What
// needs an engine throws a `DeviceError` that says why there is none.
namespace aneext::backends::ane {

struct EngineStatus {
  bool available = false;
  std::string reason = {};  ///< Why not, as a phrase: "this is not a Mac".
  Chip chip = Chip::M1;     ///< For an unknown chip, the one whose rules are safest for it.
  std::string name = {};    ///< Such as "Apple M4 Pro".
  std::string os_build = {};
  int cores = 0;           ///< 0 where the system does not say.
  bool simulated = false;  ///< The test double stands in for Apple's framework.
  bool events = false;     ///< Whether `Binding::submit` takes fences.
  bool virtual_machine = false;
};

/// The first call loads and checks the framework; later ones are cheap. A child forked after the
/// first call has no engine.
const EngineStatus& status();

/// Throws unless `status().available`.
void require_engine();

/// A zeroed IOSurface of at least `size` bytes, which the CPU may use whenever no request that
/// holds it is in flight.
std::shared_ptr<Buffer> allocate_surface(std::size_t size);

/// Retains a caller's `IOSurfaceRef`. Throws `InputError` if it is null, is no surface, or has
/// fewer than `size` bytes.
std::shared_ptr<Buffer> wrap_surface(void* surface, std::size_t size);

/// Retains a caller's `MTLSharedEvent`. Throws `InputError` if the engine could not use it.
std::shared_ptr<Fence> wrap_shared_event(void* event);

/// A fence at 0 with a shared event of its own, or null where the system cannot make one.
std::shared_ptr<Fence> make_shared_event();

struct Port {
  std::string name;  ///< As the MIL text spells it.
  DType dtype = DType::Float16;
  Shape shape = {};
  bool is_state = false;
};

/// The two ways to hand a model to Apple's daemon.
enum class Route : std::uint8_t { Folder, Memory };

/// Whether the route's selectors are as expected.
bool has_route(Route route);

/// A folder with `model.mil` and its weights, as Apple's compiler reads it.
struct ModelSource {
  std::string folder;
  std::string key;  ///< Apple caches by folder and key alone, so it must hash the content.
  std::vector<std::string> weight_files = {};  ///< Relative to the folder.
  std::string function = "main";
  std::vector<Port> inputs = {};
  std::vector<Port> outputs = {};
  bool recompile = false;  ///< Distrust what Apple has cached.
  bool temporary = false;  ///< Purge Apple's cache on unloading.
  Route route = Route::Folder;
  double timeout_seconds = 600;
  void (*check_interrupt)() = [] {};  ///< Called now and then; it ends the wait by throwing.
  std::shared_ptr<void> lease = {};   ///< Held for as long as Apple may read the folder.
};

enum class Cause : std::uint8_t {
  Refusal,     ///< Apple's compiler would not take the program.
  Crash,       ///< The service that compiles has crashed.
  Exhaustion,  ///< The machine has no room for another program now.
  Stall,       ///< The engine or its compiler does not answer, and would not to another try.
  Machine,     ///< Something else that has nothing to do with the program.
  Unknown,
};

/// Of an error that `load` or a run threw.
Cause cause_of(const DeviceError& error);

/// Compiles, unless Apple has the program cached, loads, and evaluates once on zeros. Throws
/// `DeviceError`.
Loaded load(const ModelSource& source);

/// How one private selector compares with what we expect of it.
struct SelectorCheck {
  std::string method;    ///< Such as "+[_ANEClient sharedConnection]".
  std::string feature;   ///< What needs it, such as "folder route".
  std::string expected;  ///< Type encodings, without offsets.
  std::string found;     ///< Empty if the class or the method is missing.
  bool ok = false;
};

/// Empty where the framework could not be loaded.
std::vector<SelectorCheck> selector_checks();

struct ClassListing {
  struct Method {
    std::string selector;  ///< After its "+" or "-".
    std::string encoding;
  };
  std::string name;
  std::vector<Method> methods;
};

/// The framework's classes as the Objective-C runtime knows them, sorted; empty likewise.
std::vector<ClassListing> framework_classes();

}  // namespace aneext::backends::ane
