// A ROWS x DEPTH tile of one factor in shared memory. The tile owns its swizzle, so writers and readers agree.

// Lines run along k or along the rows, as the factor does in global memory. Their 16-byte chunks are permuted so
// that one chunk of 8 successive lines, or if PAIRED two chunks of 4 lines, fall in different banks.
template <class T, int ROWS_, int DEPTH_, bool ALONG_K_, bool PAIRED>
struct SharedTile {
  using Element = T;
  static constexpr int ROWS = ROWS_, DEPTH = DEPTH_, SIZE = ROWS * DEPTH;
  static constexpr bool ALONG_K = ALONG_K_;
  static constexpr unsigned WIDTH = ALONG_K ? DEPTH : ROWS, CHUNK = 16 / sizeof(T);

  T* data;

  INLINE T* at(unsigned row, unsigned k) const {
    constexpr unsigned MIXED = least(WIDTH / CHUNK, 8u);
    const unsigned line = ALONG_K ? row : k, minor = ALONG_K ? k : row;
    const unsigned key = (line / (8 / MIXED) << PAIRED) % MIXED;
    return data + line * WIDTH + (minor ^ key * CHUNK);
  }
};
