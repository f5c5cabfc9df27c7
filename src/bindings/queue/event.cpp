#include "aneext/event.hpp"

#include "bindings/arguments.hpp"
#include "core/text.hpp"

namespace aneext::bindings {

void bind_event(py::module_& module) {
  py::class_<Event> event(module, "Event", R"(A timeline fence: a counter that only rises, from 0.

Queued requests wait for it and signal it: `queue.submit(x, wait=(event, 1), signal=(event, 2))`.)");
  event.attr("__module__") = "aneext";
  event.def(py::init<>())
      .def_static(
          "from_metal",
          [](py::handle handle) {
            return Event::from_metal(
                address_from_python(handle, "the address of an MTLSharedEvent"));
          },
          py::arg("handle"), "Wrap and retain the `MTLSharedEvent` at this address.")
      .def_property_readonly("value", &Event::value)
      .def(
          "signal",
          [](const Event& self, py::handle value) { self.signal(event_value_from_python(value)); },
          py::arg("n"), "Raise the counter to `n`, if it is lower.")
      .def(
          "wait",
          [](const Event& self, py::handle value, py::handle timeout) {
            return self.wait(event_value_from_python(value), timeout_from_python(timeout));
          },
          py::arg("n"), py::arg("timeout") = py::none(),
          "Block until the counter is at least `n`. Return False if `timeout` seconds pass first.")
      .def("__repr__",
           [](const Event& self) { return cat("<aneext.Event at value ", self.value(), ">"); });
}

}  // namespace aneext::bindings
