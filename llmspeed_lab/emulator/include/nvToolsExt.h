// Where CUDA 11 had it.
#include "nvtx3/nvToolsExt.h"
