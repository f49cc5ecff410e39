// As much of CUDA's language and library as TVM's generated kernels use, for a C++ compiler.
#pragma once

#include <stdint.h>

#include "device.h"

#define __global__
#define __launch_bounds__(...)
#define __shared__
#define __syncthreads() emulated::Barrier(__LINE__)
#define threadIdx emulated::Thread()
#define blockIdx emulated::Block()
#define CUDART_INF __builtin_inf()
#define CUDART_INF_F __builtin_inff()
#define CUDART_NAN __builtin_nan("")
#define CUDART_NAN_F __builtin_nanf("")
#define UNCHECKED __attribute__((no_sanitize("thread"), noinline))

using uint = unsigned;
using uchar = unsigned char;
using ushort = unsigned short;

#define UNARY(name)                        \
  extern "C" double name(double) noexcept; \
  extern "C" float name##f(float) noexcept;
#define BINARY(name)                               \
  extern "C" double name(double, double) noexcept; \
  extern "C" float name##f(float, float) noexcept;
UNARY(exp);
UNARY(exp2);
UNARY(exp10);
UNARY(log);
UNARY(log2);
UNARY(log10);
UNARY(log1p);
UNARY(sqrt);
UNARY(sin);
UNARY(cos);
UNARY(tan);
UNARY(asin);
UNARY(acos);
UNARY(atan);
UNARY(erf);
UNARY(fabs);
UNARY(sinh);
UNARY(cosh);
UNARY(tanh);
UNARY(asinh);
UNARY(acosh);
UNARY(atanh);
UNARY(floor);
UNARY(ceil);
UNARY(trunc);
UNARY(round);
UNARY(nearbyint);
BINARY(pow);
BINARY(fmod);
BINARY(atan2);
BINARY(hypot);
BINARY(copysign);
BINARY(nextafter);
#define EXACT(name) constexpr auto& __nv_##name = name;
EXACT(sinf);
EXACT(cosf);
EXACT(tanf);
EXACT(tanhf);
EXACT(expf);
EXACT(exp10f);
EXACT(logf);
EXACT(log2f);
EXACT(log10f);
EXACT(powf);
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

// As in CUDA, these drop a NaN.
template <class T>
T max(T a, T b) {
  return a > b || b != b ? a : b;
}
template <class T>
T min(T a, T b) {
  return a < b || b != b ? a : b;
}
template <class A, class B>
auto max(A a, B b) {
  return max<decltype(a + b)>(a, b);
}
template <class A, class B>
auto min(A a, B b) {
  return min<decltype(a + b)>(a, b);
}

using half = _Float16;
inline half __float2half_rn(float x) { return x; }

struct nv_bfloat16 {
  ushort bits;
  nv_bfloat16() = default;
  nv_bfloat16(float x) {
    const uint word = __builtin_bit_cast(uint, x);
    bits = x != x ? 0x7FFF : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
  }
  operator float() const { return __builtin_bit_cast(float, uint{bits} << 16); }
};
inline nv_bfloat16 __float2bfloat16_rn(float x) { return x; }

// tvmx only ever reinterprets these.
struct fp8_e4_t {
  uchar bits;
};
struct fp8_e5_t {
  uchar bits;
};
using __nv_fp8_e4m3 = fp8_e4_t;
using __nv_fp8_e5m2 = fp8_e5_t;
struct __nv_fp8_e8m0 {
  uchar bits;
};
struct __nv_fp4_e2m1 {
  uchar bits;
};

// And it only ever copies these.
template <int size>
struct alignas(size) Vector {
  uchar bytes[size];
};
using half2 = Vector<4>;
using nv_bfloat162 = Vector<4>;
using half4 = Vector<8>;
using nv_bfloat164 = Vector<8>;
using float2 = Vector<8>;
using int2 = Vector<8>;
using uint2 = Vector<8>;
using float4 = Vector<16>;
using int4 = Vector<16>;
using uint4 = Vector<16>;

template <class T>
UNCHECKED T __shfl_xor_sync(uint, T value, int bits, int) {
  emulated::Offer own{};
  __builtin_memcpy(own.words, &value, sizeof value);
  __builtin_memcpy(&value, emulated::Exchange(own)[emulated::Lane() ^ bits].words, sizeof value);
  return value;
}

namespace emulated {

struct Tf32 {
  uint bits;
  operator float() const { return __builtin_bit_cast(float, (bits + 0x1000) & ~0x1FFFU); }
};

// `mma.sync` on 16 rows, 8 columns and 8 words, in the register layout of the PTX manual.
template <class T>
UNCHECKED void Mma(void* sums, uint a0, uint a1, uint a2, uint a3, uint b0, uint b1) {
  const Offer* warp = Exchange({{a0, a1, a2, a3, b0, b1}});
  for (int n = 0; n < 4; ++n) {
    const int row = Lane() / 4 + n / 2 * 8, column = Lane() % 4 * 2 + n % 2;
    for (int word = 0; word < 8; ++word) {
      T a[4 / sizeof(T)], b[4 / sizeof(T)];
      __builtin_memcpy(a, &warp[row % 8 * 4 + word % 4].words[row / 8 + word / 4 * 2], 4);
      __builtin_memcpy(b, &warp[column * 4 + word % 4].words[4 + word / 4], 4);
      for (uint k = 0; k < 4 / sizeof(T); ++k)
        static_cast<float*>(sums)[n] += float(a[k]) * float(b[k]);
    }
  }
}

// `ldmatrix` of four squares. Each thread offers one line of one square.
template <bool transposing>
UNCHECKED void ShareSquares(void* words, const Offer& line) {
  const Offer* warp = Exchange(line);
  for (int half = 0; half < 8; ++half) {
    const int down = Lane() / 4, across = Lane() % 4 * 2 + half % 2;
    const auto* from = (const ushort*)warp[half / 2 * 8 + (transposing ? across : down)].words;
    static_cast<ushort*>(words)[half] = from[transposing ? down : across];
  }
}

template <bool transposing>
void LoadSquares(void* words, void* vector) {
  Offer line{};
  const Vector<16> read = *static_cast<Vector<16>*>(vector);
  __builtin_memcpy(line.words, &read, sizeof read);
  ShareSquares<transposing>(words, line);
}

template <class T>
struct Unpack {
  UNCHECKED static T From(const Any& arg) {
    return T(0.5) != T(0) && T(2) != T(1) ? T(arg.number) : T(arg.integer);
  }
};
template <class T>
struct Unpack<T*> {
  UNCHECKED static T* From(const Any& arg) { return static_cast<T*>(arg.pointer); }
};

template <class... Params>
void Call(void (*kernel)(Params...), const Any* args) {
  // Braces evaluate in order.
  struct Caller {
    Caller(void (*kernel)(Params...), Params... values) { kernel(values...); }
  };
  Caller{kernel, Unpack<Params>::From(*args++)...};
}

}  // namespace emulated

#define tvmx_load_squares emulated::LoadSquares<false>
#define tvmx_load_squares_transposed emulated::LoadSquares<true>
#define tvmx_wait_for_last_launch() true
#define tvmx_mma_f16 emulated::Mma<half>
#define tvmx_mma_bf16 emulated::Mma<nv_bfloat16>
#define tvmx_mma_tf32 emulated::Mma<emulated::Tf32>

// Shared memory is the library's static data.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

#define EXPORT(name, axes)                                                                        \
  extern "C" UNCHECKED int __tvm_ffi_##name(void*, const emulated::Any* args, int count, void*) { \
    const auto kernel = [](const emulated::Any* given) { emulated::Call(name, given); };          \
    return emulated::Run({kernel, args, count, axes, __bss_start, _end});                         \
  }
