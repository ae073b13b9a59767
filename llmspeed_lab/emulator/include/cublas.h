// The older interface, which sources tend to include beside the newer one that they use.
#pragma once
#include "cublas_v2.h"
