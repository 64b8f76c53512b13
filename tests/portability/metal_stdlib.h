// Declares the types and functions of Metal that naga's output uses, so that a C++ compiler can
// check its names and types. As in Metal, a scalar widens to a vector, and no vector converts.
#pragma once

#define kernel
#define device
#define thread
#define threadgroup
#define constant const
#define INFINITY __builtin_inff()

using uint64_t = unsigned long long;

namespace metal {

using uint = unsigned;
using half = _Float16;

template <class T, int N> struct vec;
template <class T> constexpr int lanes = 1;
template <class T, int N> constexpr int lanes<vec<T, N>> = N;

template <class T, int N> struct vec {
  T x{}, y{}, z{}, w{};
  constexpr vec() {}
  constexpr vec(T) {}
  template <class U> explicit constexpr vec(vec<U, N>) {}
  template <class... Parts>
    requires(sizeof...(Parts) > 1 && (lanes<Parts> + ...) == N)
  constexpr vec(Parts...) {}

  T& operator[](uint);
  T operator[](uint) const;
  // C++ has no swizzles, so the check rewrites `.zw` as `.swizzle<2>()`.
  template <int M> vec<T, M> swizzle() const;

#define ARITHMETIC(op) \
  friend vec operator op(vec, vec) { return {}; } \
  vec& operator op##=(vec);
  ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/) ARITHMETIC(%)
  ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^)
#define COMPARISON(op) \
  friend vec<bool, N> operator op(vec, vec) { return {}; }
  COMPARISON(==) COMPARISON(!=) COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=)
  COMPARISON(&&) COMPARISON(||)
  vec operator<<(vec<uint, N>) const;
  vec operator>>(vec<uint, N>) const;
  vec operator-() const;
  vec operator~() const;
  vec<bool, N> operator!() const;
};

#define VECTORS(T) using T##2 = vec<T, 2>; using T##3 = vec<T, 3>; using T##4 = vec<T, 4>;
VECTORS(bool) VECTORS(int) VECTORS(uint) VECTORS(half) VECTORS(float)

template <class T> struct same { using type = T; };
template <class T> using like = typename same<T>::type;

#define UNARY(name) template <class T> T name(T);
UNARY(abs) UNARY(sign) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(fract)
UNARY(sqrt) UNARY(rsqrt) UNARY(exp) UNARY(exp2) UNARY(log) UNARY(log2) UNARY(sin) UNARY(cos)
UNARY(clz) UNARY(ctz) UNARY(popcount) UNARY(reverse_bits)
UNARY(simd_sum) UNARY(simd_min) UNARY(simd_max) UNARY(simd_or) UNARY(simd_and)
UNARY(simd_prefix_inclusive_sum) UNARY(simd_prefix_exclusive_sum)
#define BINARY(name) template <class T> T name(T, like<T>);
BINARY(min) BINARY(max) BINARY(fmin) BINARY(fmax) BINARY(fmod) BINARY(pow)
template <class T> T clamp(T, like<T>, like<T>);
template <class T> T fma(T, like<T>, like<T>);
template <class T> T mix(T, like<T>, like<T>);
template <class T> T select(T, like<T>, bool);
template <class T, int N> vec<T, N> select(vec<T, N>, like<vec<T, N>>, vec<bool, N>);
template <class T> T extract_bits(T, uint, uint);
template <class T> T simd_shuffle(T, uint);
template <class T> T simd_shuffle_xor(T, uint);
struct simd_vote { explicit operator uint64_t() const; };
simd_vote simd_ballot(bool);
template <class T, int N> T dot(vec<T, N>, vec<T, N>);
template <int N> bool any(vec<bool, N>);
template <int N> bool all(vec<bool, N>);

enum class mem_flags { mem_device, mem_threadgroup };
void threadgroup_barrier(mem_flags);

struct atomic_uint {};
enum memory_order { memory_order_relaxed };
uint atomic_load_explicit(const atomic_uint*, memory_order);
void atomic_store_explicit(atomic_uint*, uint, memory_order);
uint atomic_exchange_explicit(atomic_uint*, uint, memory_order);
#define FETCH(op) uint atomic_fetch_##op##_explicit(atomic_uint*, uint, memory_order);
FETCH(add) FETCH(and) FETCH(or) FETCH(min) FETCH(max)
bool atomic_compare_exchange_weak_explicit(atomic_uint*, uint*, uint, memory_order, memory_order);

}  // namespace metal

using metal::float2, metal::float4, metal::half2, metal::int2, metal::int4, metal::uint2, metal::uint4;

template <class To, class From>
  requires(metal::lanes<To> == metal::lanes<From> || __is_same(To, half2) || __is_same(From, half2))
To as_type(From);
