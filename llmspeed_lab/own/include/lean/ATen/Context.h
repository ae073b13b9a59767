// Each op's header includes PyTorch's file of this name, and uses none of it.
#pragma once
#include <ATen/core/Tensor.h>
