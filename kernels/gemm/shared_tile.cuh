// A ROWS x DEPTH tile of one operand in shared memory. The tile owns its swizzle, so writers and readers agree.

// Lines run along k or along the rows, as the operand does in global memory. Their 16-byte chunks are permuted so
// that one chunk of 8 successive lines, or if PAIRED two chunks of 4 lines, fall in different banks.
template <class T, int ROWS_, int DEPTH_, bool ALONG_K_, bool PAIRED>
struct SharedTile {
  using Element = T;
  static constexpr int ROWS = ROWS_, DEPTH = DEPTH_, BYTES = ROWS * DEPTH * sizeof(T);
  static constexpr bool ALONG_K = ALONG_K_;
  static constexpr unsigned WIDTH = ALONG_K ? DEPTH : ROWS, CHUNK = 16 / sizeof(T);

  int start;  // in shared memory; a multiple of 128 bytes

  // In bytes.
  static __device__ constexpr int offset(unsigned row, unsigned k) {
    constexpr unsigned MIXED = least(WIDTH / CHUNK, 8u);
    const unsigned line = ALONG_K ? row : k, minor = ALONG_K ? k : row;
    const unsigned key = (line / (8 / MIXED) << PAIRED) % MIXED;
    return (line * WIDTH + (minor ^ key * CHUNK)) * sizeof(T);
  }

  // The element `rows` and `ks` past the one at offset `from`. These are constants that share no bits with that
  // element's row and k, so most of the step lands in the instruction's own offset.
  INLINE T* at(int from, unsigned rows, unsigned ks) const {
    constexpr int SWIZZLED = (least(WIDTH / CHUNK, 8u) - 1) * 16;
    const int step = offset(rows, ks);
    return reinterpret_cast<T*>(shared_memory + ((start + from) ^ (step & SWIZZLED)) + (step & ~SWIZZLED));
  }
};
