// The test double's control interface. Look these up with dlsym in the file that the environment
// variable ANEEXT_DOUBLE names, or use control.hpp or control.py. All are safe from any thread.
// Those that take a name return -1 for an unknown one.
//
// Read once, at start-up:
//   ANEEXT_DOUBLE_SETTINGS  initial settings, such as "vm=1,row_alignment=128"
//   ANEEXT_DOUBLE_CHIP      "M1" or later; the default is "M4"
//   ANEEXT_DOUBLE_BUILD     the OS build to report
//   ANEEXT_DOUBLE_ENCODING  a method to give another encoding, such as "_ANEModel modelAttributes"
//   ANEEXT_DOUBLE_CACHE     the folder of the daemon's cache
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

// Called by the backend, once, before it looks for the classes.
void aneext_double_start(void);

// Restores the initial settings, cancels faults and plants, opens the gate and lets go of stuck
// requests. Counters keep their values, except that peak_in_flight starts again.
void aneext_double_reset(void);

// Settings, with their defaults:
//   compute 1                0 completes requests without touching their surfaces
//   service_seconds 0        the engine's time for one request; it sleeps meanwhile
//   late_seconds 0.002       how late a "late" completion is
//   compile_seconds 0        the time that a compile takes
//   slot_timeout 10, permit_timeout 30
//   waits_block_queue 0      1: a request that waits on an event holds up those behind it
//   program_cap 126          programs count until their model objects are released
//   row_alignment 64, plane_padding 0     the strides of programs loaded from now on
//   wrong_strides 0          report other row strides than those used: 1 at every port, 2 at
//                            inputs, 3 at outputs
//   swap_ports 0             report the first two symbols exchanged: 1 inputs, 2 outputs
//   bad_attributes 0         report 1 a huge stride, 2 overlapping rows, 3 a string for a number,
//                            4 an interleaved tensor, 5 another shape, 6 nothing at all
//   minimum_surface 0        smaller surfaces fail with status 0x1d
//   short_surface_code 42    8 before macOS 27
//   old_codes 0              1: as before macOS 27, evaluations fail with code 8 for 34 and 54
//   statistics 1             0 reports no engine time; 2 refuses requests that ask for it, 3 loads
//   refuse_folder_route 0
//   vm 0                     1: a virtual machine with no engine
//   writes_states 1          0 leaves states as they were
//   default_metal_device 1   0: Metal only lists its device, as it may for a command-line process
int aneext_double_set(const char* setting, double value);

// Faults of asynchronous requests:
//   early          the handler runs before the submission returns
//   late           it runs late_seconds late, while other requests go on
//   out_of_order   the request lets the next one overtake it
//   missing        the handler is released and the slot freed, with no call
//   stuck          neither called nor released until aneext_double_let_go
//   kept           completed as usual, but not released until aneext_double_let_go
//   handler_and_failed_submit   the handler gets an error, in turn before and after the NO
// Faults of any request:
//   cancelled (code 34, status 0x12), no_resources (code 54): the backend retries these
//   stalled (code 34, status 0xf), failed (code 8), refused (NO with no error), exception
// Faults of compiling and loading:
//   compile_refused, compile_exception, load_failed (code 6), load_no_resources (code 54)
//   compile_crashed   the XPC error of a compiler whose service has crashed
//   wider_rows     the program pads each row by 128 bytes more, and says so
//
// The next `count` chances are hit; then each is, with probability `rate`.
int aneext_double_inject(const char* fault, int64_t count, double rate, uint64_t seed);

// Makes every program that has all of `ops` fail, until a reset. They are MIL's kinds between "+",
// each perhaps with the first value of a constant operand: "tanh", "conv=0.375", "erf+relu".
//   refused, crashes   when it is compiled
//   unloadable         when it is loaded
//   wrong              the last of `ops` gives 1 - y in place of y
int aneext_double_plant(const char* fault, const char* ops);

// Totals: compiles, refusals (and crashes), loads, unloads, purges, evaluations (calls of the
//   selector), completions (handler calls), faults, busy_nanoseconds (service time spent),
//   surface_locks.
// Levels: in_flight (asynchronous), peak_in_flight, blocked (synchronous calls at the gate), stuck,
//   programs, objects (of the double's classes), surfaces.
int64_t aneext_double_count(const char* counter);

// Closes the gate: asynchronous requests are accepted but not run. With `synchronous`, blocking
// evaluations wait too.
void aneext_double_hold(int synchronous);

// Lets `count` asynchronous requests through the gate, the newest first if asked. A negative count
// opens it.
void aneext_double_release(int64_t count, int newest_first);

// Releases the handlers and slots of stuck requests, with no call, and the kept requests.
void aneext_double_let_go(void);

// Moves the misuses seen so far into `text`, one a line, and returns their number.
size_t aneext_double_take_violations(char* text, size_t capacity);

// The next synchronous evaluation first calls the evaluate selector `calls` times with the same
// arguments, and writes the nanoseconds of each call to `nanoseconds`.
void aneext_double_time_next(int64_t calls, int64_t* nanoseconds);

// What Metal or a camera would own. The caller releases each.
void* aneext_double_surface_create(size_t size);
void* aneext_double_surface_address(void* surface);
void aneext_double_surface_release(void* surface);
void* aneext_double_event_create(void);
uint64_t aneext_double_event_value(void* event);
void aneext_double_event_signal(void* event, uint64_t value);
void aneext_double_event_release(void* event);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
