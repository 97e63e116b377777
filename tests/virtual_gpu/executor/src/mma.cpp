// ldmatrix, stmatrix and mma.sync.
#include "tile.h"

// A row counts as accessed by the lane that names it.
Operation decode_matrix_move(Instruction& ins) {
  const bool loads = ins.name == "ldmatrix", transposed = ins.take("trans");
  const int count = 1 << ins.choose_one({"x1", "x2", "x4"});
  const Slots words = ins.operand(loads ? 0 : 1);
  const Traffic traffic{ins.take_space(), ins.address(loads ? 1 : 0), 16, loads ? Access::matrix_read : Access::write,
                        ALL >> (32 - 8 * count)};
  ins.ignore({"sync", "aligned"});
  if (!ins.take("m8n8") || !ins.take("b16") || int(words.size()) != count) unsupported();
  ins.cost = {{traffic}, 0, true};
  return converged([=](Warp& warp) {
    u16* rows[32];
    for (int lane : Lanes{traffic.lanes})
      rows[lane] = (u16*)locate(warp, lane, traffic.space, traffic.address.of(warp, lane), 16, traffic.access);
    for (int matrix = 0; matrix < count; matrix++) {
      u16* const* const own = rows + 8 * matrix;
      for (int lane = 0; lane < 32; lane++) {
        const int row = lane / 4, column = lane % 4 * 2;
        u16& low = transposed ? own[column][row] : own[row][column];
        u16& high = transposed ? own[column + 1][row] : own[row][column + 1];
        u64& word = warp.r[words[matrix]][lane];
        if (loads) {
          word = low | u32(high) << 16;
        } else {
          low = word;
          high = word >> 16;
        }
      }
    }
  });
}

Operation decode_mma(Instruction& ins) {
  const Shape shape(ins);
  ins.ignore({"sync", "aligned"});
  const Type sum = ins.take_type(), factor = ins.take_type();
  const Slots d = ins.operand(0), a = ins.operand(1), b = ins.operand(2), c = ins.operand(3);
  const int packed = factor.bits == 16 ? 2 : 1;
  const bool known_types =
      ins.take_type() == factor && ins.take_type() == sum && is_factor(factor) && sum == (factor == F64 ? F64 : F32);
  const bool known_shape = shape.n == 8 && shape.k <= 16 && (factor == F64 || (shape.m == 16 && shape.k % 8 == 0));
  const bool fits = int(d.size()) == shape.m / 4 && c.size() == d.size() &&
                    int(a.size()) == shape.m * shape.k / 32 / packed && int(b.size()) == shape.k / 4 / packed;
  if (!ins.take("row") || !ins.take("col") || !known_types || !known_shape || !fits) unsupported();
  ins.cost = {{}, factor == F64 ? shape.m * shape.k / 32 : 1, true};
  return converged([=](Warp& warp) {
    Tile& tile = Tile::of(factor, shape.m, shape.n, shape.k);
    tile.read_a(warp, a);
    tile.read_b(warp, b);
    tile.read_c(warp, c, true);
    tile.multiply(warp.block->launch);
    tile.write_c(warp, d);
  });
}
