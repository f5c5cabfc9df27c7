#pragma once

#include "bindings/bindings.hpp"
#include "runtime/queue/waiting.hpp"

// How the scheduler's waits and threads live with Python: the GIL, Ctrl-C and exit.
namespace aneext::bindings {

/// Makes every wait release the GIL and end on Ctrl-C, and winds the queues down at exit.
void attach_to_interpreter();

/// Whether the queues have been wound down.
bool interpreter_exiting();

/// Runs `work` with the GIL, on one of our own threads. After the wind-down it does nothing.
void with_interpreter(FunctionRef<void> work);

/// Calls `function` on one of our own threads, with one argument or none. If it raises, the result
/// is false and the exception stays set.
bool call_unattended(py::handle function, py::handle argument = {});

}  // namespace aneext::bindings
