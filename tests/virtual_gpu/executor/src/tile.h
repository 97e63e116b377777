// The arithmetic of tensor cores: one warp's c (rows x columns) += a (rows x terms) b (terms x columns).
#pragma once
#include "instruction.h"

struct Shape {
  int m, n, k;

  explicit Shape(Instruction& ins);
};

struct Tile {
  Type factor;
  int rows, columns, terms;  // at most 16, 256 and 16
  alignas(64) double a[16][16];

  // Columns go in blocks of eight, which are the host's vectors.
  struct alignas(64) Columns {
    double b[16][8], c[16][8];
  } blocks[32];

  double& b(int term, int column) { return blocks[column / 8].b[term][column % 8]; }

  // Tensor cores ignore the last 13 bits of a TF32.
  double factor_value(u64 bits) const { return value_of(factor, factor == TF32 ? bits & ~0x1fffu : bits); }

  // These follow the manual's layouts of fragments in registers.
  void read_a(Warp& warp, const Slots& words);
  void read_b(Warp& warp, const Slots& words);
  void read_c(Warp& warp, const Slots& words, bool adding);
  void write_c(Warp& warp, const Slots& words);

  void multiply(const Launch& launch);

  // There is one, since it is large and only one warp runs at a time.
  static Tile& of(Type factor, int rows, int columns, int terms);
};
