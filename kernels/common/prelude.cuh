// What comes before a kernel's constants: every type and enum that Python can name.
//
// Python declares the constants after this file. Each is listed once, by the kernel or header that uses it.
// Most kernels are given:
//   index_t  the type of offsets and coordinates: 32 bits unless the problem needs 64
//   THREADS  of a block
#include "common/numbers.cuh"

enum class Padding { zeros, reflect, symmetric, replicate, circular };
enum class Activation { none, relu, relu6, gelu, silu };
enum class Reduction { max, min, avg };

// Where a matrix dimension's plain coordinate (batch or channel) stands among its spatial coordinates.
enum class IndexOrder { plain, plain_first, plain_last };

// What multiplies a tile: the CUDA cores, the tensor cores, or the tensor cores with 3xTF32 (see tf32x3.cuh).
enum class MathOp { fma, mma, tf32x3 };

// How the patch kernels load 16 bytes of channels: as one copy, or gathered element by element. A full gather has no
// missing channels to check for.
enum class Loading { copy, full_gather, gather };

// A matrix in global memory; see matrix.cuh. MODES has one entry per axis, or none if it never leaves its array.
template <class Element, Padding... MODES>
struct Matrix;

// All shared memory is dynamic, so the plan states its size.
extern __shared__ __align__(128) unsigned char shared_memory[];
