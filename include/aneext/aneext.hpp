#pragma once

#include "aneext/compile.hpp"
#include "aneext/device.hpp"
#include "aneext/dtype.hpp"
#include "aneext/error.hpp"
#include "aneext/event.hpp"
#include "aneext/program.hpp"
#include "aneext/queue.hpp"
#include "aneext/request.hpp"
#include "aneext/status.hpp"
#include "aneext/tensor.hpp"
