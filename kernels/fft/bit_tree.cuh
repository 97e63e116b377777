// A set of integers that finds its next member in a few steps, however far off that is.
//
// Level 0 has a bit for each integer, and each further level a bit for each word of the one below that is not zero.

struct BitTree {
  u32* words;  // all levels, lowest first; they start as zeros
  int size;    // the members are less than this

  INLINE int words_of(int level) const { return (i64(size) >> 5 * (level + 1)) + 1; }

  // Those of the 32 integers from `first` on whose bits are set. `first` is a multiple of 32.
  INLINE void insert(int first, u32 bits) const {
    u32* row = words;
    for (int level = 0, at = first / 32; !atomicOr(row + at, bits) && words_of(level) > 1; at /= 32)
      row += words_of(level++), bits = 1u << at % 32;
  }

  // The least member from `at` on. If there is none up to `last`, any number beyond that.
  INLINE int next(int at, int last) const {
    const u32* row = words;
    int level = 0;
    u32 bits;
    while (true) {
      if (at > i64(last) >> 5 * level) return last + 1;
      if ((bits = row[at / 32] >> at % 32)) break;
      at = at / 32 + 1, row += words_of(level++);
    }
    for (at += __ffs(bits) - 1; level > 0; at = at * 32 + __ffs(row[at]) - 1) row -= words_of(--level);
    return at;
  }
};
