#include "tile.h"

#include <cstdio>

namespace {

using Doubles = double __attribute__((vector_size(64)));
using Longs = s64 __attribute__((vector_size(64)));
using Floats = float __attribute__((vector_size(32)));
using Ints = s32 __attribute__((vector_size(32)));

constexpr s64 EXPONENT_FIELD = 0x7ffll << 52;

Doubles& vector_at(double* eight) { return *(Doubles*)eight; }
Doubles magnitudes(Doubles x) { return Doubles(Longs(x) & INT64_MAX); }
Doubles greater_of(Doubles x, Doubles y) { return x > y ? x : y; }
Doubles truncated(Doubles small) { return __builtin_convertvector(__builtin_convertvector(small, Ints), Doubles); }

// The power of two of each leading digit, which is `least` for a subnormal, and 0 for zero.
Doubles leading_powers(Doubles x, double least) {
  return x == 0 ? Doubles{} : greater_of(Doubles(Longs(x) & EXPONENT_FIELD), Doubles{} + least);
}

// Rounds toward zero, but overflows to infinity.
Doubles cut_to_float(Doubles x) {
  const Floats nearest = __builtin_convertvector(x, Floats);
  const Longs too_far = magnitudes(__builtin_convertvector(nearest, Doubles)) > magnitudes(x) & magnitudes(x) < 0x1p128;
  return __builtin_convertvector(Floats(Ints(nearest) + __builtin_convertvector(too_far, Ints)), Doubles);
}

// Float64 products are fused in order. Narrower ones are summed all but exactly, and cut once.
void multiply_plainly(const Tile& tile, Tile::Columns& block) {
  for (int row = 0; row < tile.rows; row++) {
    double* const sums = block.c[row];
    for (int k = 0; k < tile.terms; k++)
      for (int n = 0; n < 8; n++) sums[n] = std::fma(tile.a[row][k], block.b[k][n], sums[n]);
    if (tile.factor != F64) vector_at(sums) = cut_to_float(vector_at(sums));
  }
}

// As measured on A100 and H100 by Fasi et al. and by MMA-Sim: a batch of products is aligned to the largest sum of
// their factors' exponents, and each loses what lies more than `kept` bits below that.
void multiply_as_hardware(Tile& tile, int arch) {
  const int batch = arch >= 90 ? tile.terms : tile.factor == TF32 ? 4 : 8, kept = arch >= 90 ? 25 : 24;
  const double least = power_of_two(least_exponent(tile.factor));
  const double least_top = power_of_two(-108 - kept), digits = power_of_two(kept), unit = 1 / digits;
  alignas(64) double a_powers[16][16];
  for (int row = 0; row < 16; row++)
    for (int k = 0; k < tile.terms; k += 8)
      vector_at(&a_powers[row][k]) = leading_powers(vector_at(&tile.a[row][k]), least);

  for (int n = 0; n < tile.columns / 8; n++) {
    Tile::Columns& block = tile.blocks[n];
    Doubles b_powers[16];
    for (int k = 0; k < tile.terms; k++) b_powers[k] = leading_powers(vector_at(block.b[k]), least);
    for (int first = 0; first < tile.terms; first += batch) {
      for (int row = 0; row < 16; row++) {
        Doubles& c = vector_at(block.c[row]);
        Doubles plain = c, top = greater_of(leading_powers(c, 0x1p-126), Doubles{} + least_top), products[16];
        for (int k = first; k < first + batch; k++) {
          products[k] = tile.a[row][k] * vector_at(block.b[k]);
          plain += products[k];
          top = greater_of(top, a_powers[row][k] * b_powers[k]);
        }
        const Doubles scale = digits / top;
        Doubles sum = truncated(c * scale);
        for (int k = first; k < first + batch; k++) sum += truncated(products[k] * scale);
        c = magnitudes(plain) < INFINITY ? cut_to_float(sum * top * unit) + 0.0 : plain;
      }
    }
  }
}

// A word of c holds, in lane 4r + t, row r or r + 8 and column 2t or 2t + 1 of a block.
double& sum_of(Tile& tile, int word, int lane) {
  return tile.blocks[word / 4].c[lane / 4 + word / 2 % 2 * 8][lane % 4 * 2 + word % 2];
}

// Calls put(r, terms, count) with the terms that lanes 4r to 4r + 3 hold of row or column r.
template <class F>
void unpack_fragment(const Tile& tile, Register& word, F put) {
  double values[64];
  if (tile.factor == F64) {
    for (int lane = 0; lane < 32; lane++) values[lane] = as_double(word[lane]);
  } else {
    u32 packed[32];
    for (int lane = 0; lane < 32; lane++) packed[lane] = word[lane];
    tile.unpack<32>(packed, values);
  }
  if (tile.factor.bits == 16) {
    for (int r = 0; r < 8; r++) put(r, values + 8 * r, 8);
  } else {
    for (int r = 0; r < 8; r++) put(r, values + 4 * r, 4);
  }
}

}  // namespace

Shape::Shape(Instruction& ins) {
  for (std::string_view qualifier : ins.qualifiers)
    if (sscanf(std::string(qualifier).c_str(), "m%dn%dk%d", &m, &n, &k) == 3 && ins.take(qualifier)) return;
  unsupported();
}

Tile& Tile::of(Type factor, int rows, int columns, int terms) {
  static Tile tile;
  tile.factor = factor;
  tile.rows = rows;
  tile.columns = columns;
  tile.terms = terms;
  return tile;
}

// Words go down the rows first, eight at a time, and then along the terms.
void Tile::read_a(Warp& warp, const Slots& words) {
  const int halves = rows / 8;
  for (int word = 0; word < int(words.size()); word++) {
    const int first_row = word % halves * 8, run = word / halves;
    unpack_fragment(*this, warp.r[words[word]], [&](int row, const double* values, int count) {
      memcpy(&a[first_row + row][run * count], values, count * sizeof(double));
    });
  }
}

void Tile::read_b(Warp& warp, const Slots& words) {
  for (int word = 0; word < int(words.size()); word++) {
    unpack_fragment(*this, warp.r[words[word]], [&](int column, const double* values, int count) {
      for (int i = 0; i < count; i++) blocks[0].b[word * count + i][column] = values[i];
    });
  }
}

// Two words fill eight rows of a block, lane by lane.
void Tile::read_c(Warp& warp, const Slots& words, bool adding) {
  for (size_t word = 0; word < words.size(); word += 2) {
    double* const sums = &sum_of(*this, word, 0);
    Register &even = warp.r[words[word]], &odd = warp.r[words[word + 1]];
    const auto read = [&](auto value) {
      for (int lane = 0; lane < 32; lane++) {
        sums[2 * lane] = value(even[lane]);
        sums[2 * lane + 1] = value(odd[lane]);
      }
    };
    if (!adding)
      std::fill_n(sums, 64, 0.0);
    else if (factor == F64)
      read([](u64 bits) { return as_double(bits); });
    else
      read([](u64 bits) { return as_float(bits); });
  }
}

void Tile::write_c(Warp& warp, const Slots& words) {
  for (size_t word = 0; word < words.size(); word++) {
    const double* const sums = &sum_of(*this, word, 0);
    Register& to = warp.r[words[word]];
    if (factor == F64) {
      for (int lane = 0; lane < 32; lane++) to[lane] = bits_of(sums[2 * lane]);
    } else {
      for (int lane = 0; lane < 32; lane++) to[lane] = bits_of(float(sums[2 * lane]));
    }
  }
}

void Tile::multiply(const Launch& launch) {
  if (launch.exact && factor != F64) return multiply_as_hardware(*this, launch.arch);
  for (int n = 0; n < columns / 8; n++) multiply_plainly(*this, blocks[n]);
}
