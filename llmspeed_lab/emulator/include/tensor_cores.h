// The tensor cores' instructions, and those that move their fragments.
#pragma once
#include <initializer_list>

#include "number_formats.h"

namespace emu {

// `count` matrices of 8x8 16-bit values. Lane 8i + r points to row r of matrix i.
EMU_API void ldmatrix(const void* row, uint32_t* registers, int count, bool transposed);
EMU_API void stmatrix(void* row, const uint32_t* registers, int count, bool transposed);
EMU_API uint32_t movmatrix(uint32_t word);

struct alignas(8) MmaForm {
  uint16_t rows, depth;
  Format a, b, sums;
  bool saturates;
};

// d (rows x 8) = a (rows x depth) @ b (depth x 8) + c
EMU_API void mma(MmaForm form, uint32_t* d, const uint32_t* a, const uint32_t* b,
                 const uint32_t* c);

struct WgmmaForm {
  int width;
  Format inputs, sums;
  bool adds;
  int sign;
};

struct WgmmaOperand {
  uint64_t descriptor;
  bool along_k;
  bool in_registers;  // a lane's fragment stands in for the descriptor
  uint32_t fragment[4];
};

struct Registers {
  uint32_t* first;
  int count;
};

// Starts sums (64 x width) += sign * a (64 x 32 bytes) @ b (32 bytes x width).
EMU_API void wgmma(WgmmaForm form, WgmmaOperand a, WgmmaOperand b,
                   std::initializer_list<Registers> sums);
EMU_API void wgmma_commit();
EMU_API void wgmma_wait(int pending_groups);

}  // namespace emu
