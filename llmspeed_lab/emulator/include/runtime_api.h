// The host's side of CUDA. A call that would fail ends with a KernelError, and so never returns an
// error code.
#pragma once
#include <string.h>

#include "host_devices.h"
#include "host_errors.h"
#include "host_graphs.h"
#include "host_memory.h"
#include "host_streams.h"

// By these, other people's headers tell that CUDA's are there.
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DRIVER_TYPES_H__
