// The arithmetic of tensor cores: one warp's c (rows x columns) += a (rows x terms) b (terms x columns).
#pragma once
#include "instruction.h"

struct Shape {
  int m, n, k;

  explicit Shape(Instruction& ins);
};

inline bool is_factor(Type type) { return type.is_float() && type != F32 && !type.pair; }

struct Tile {
  Type factor;
  int rows, columns, terms;  // at most 16, 256 and 16
  alignas(64) double a[16][16];

  // Columns go in blocks of eight, which are the host's vectors.
  struct alignas(64) Columns {
    double b[16][8], c[16][8];
  } blocks[32];

  double& b(int term, int column) { return blocks[column / 8].b[term][column % 8]; }

  // The factors in some 32-bit words. Tensor cores ignore the last 13 bits of a TF32.
  template <int WORDS>
  void unpack(const void* words, double* __restrict values) const {
    if (factor == TF32) {
      for (int i = 0; i < WORDS; i++) values[i] = as_float(((const u32*)words)[i] & ~0x1fffu);
    } else if (factor == F16) {
      for (int i = 0; i < 2 * WORDS; i++) values[i] = half_value(((const u16*)words)[i]);
    } else {
      for (int i = 0; i < 2 * WORDS; i++) values[i] = as_float(u32(((const u16*)words)[i]) << 16);
    }
  }

  // These follow the manual's layouts of fragments in registers.
  void read_a(Warp& warp, const Slots& words);
  void read_b(Warp& warp, const Slots& words);
  void read_c(Warp& warp, const Slots& words, bool adding);
  void write_c(Warp& warp, const Slots& words);

  void multiply(const Launch& launch);

  // There is one, since it is large and only one warp runs at a time.
  static Tile& of(Type factor, int rows, int columns, int terms);
};
