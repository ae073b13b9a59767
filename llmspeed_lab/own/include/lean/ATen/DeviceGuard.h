// PyTorch's file of this name brings in all of TorchScript's types, for the sake of one overload.
#pragma once
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

namespace at {
std::optional<Device> device_of(const Tensor&);
}
