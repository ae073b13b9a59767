// Its contents come with cuda_runtime.h, which every source has.
#pragma once
