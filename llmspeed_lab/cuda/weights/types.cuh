// Every type of block. families/weights/storage.py lists the same.
#pragma once
#include "types/q4_0.cuh"
#include "types/q4_1.cuh"
#include "types/q4_k.cuh"
#include "types/q5_0.cuh"
#include "types/q5_1.cuh"
#include "types/q5_k.cuh"
#include "types/q6_k.cuh"
#include "types/q8_0.cuh"
