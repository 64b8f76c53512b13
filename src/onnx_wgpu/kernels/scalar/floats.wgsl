// The bits of float32. Compilers may assume that NaN never occurs and may flush subnormals, so
// whatever must see those looks at the bits.

const SIGN_BIT = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;

// A zero that `main` takes from the grid, so that no compiler knows it. Fast math, as on Metal,
// may then neither fold what an infinity or NaN enters, nor foresee a test for one.
var<private> hidden_zero: u32;

// Being a call keeps the value out of constant evaluation, which refuses infinities and NaN.
fn from_bits(bits: u32) -> f32 {
  return bitcast<f32>(bits | hidden_zero);
}

fn infinity() -> f32 {
  return from_bits(INFINITY_BITS);
}

fn not_a_number() -> f32 {
  return from_bits(0x7fc00000u);
}

fn magnitude_bits(x: f32) -> u32 {
  return bitcast<u32>(x) & (~SIGN_BIT | hidden_zero);
}

fn sign_bit(x: f32) -> u32 {
  return bitcast<u32>(x) & SIGN_BIT;
}

fn is_nan(x: f32) -> bool {
  return magnitude_bits(x) > INFINITY_BITS;
}

fn is_inf(x: f32) -> bool {
  return magnitude_bits(x) == INFINITY_BITS;
}

fn is_finite(x: f32) -> bool {
  return magnitude_bits(x) < INFINITY_BITS;
}

fn copy_sign(magnitude: f32, source: f32) -> f32 {
  return bitcast<f32>(magnitude_bits(magnitude) | sign_bit(source));
}

// `result`, or NaN if `x` is.
fn keep_nan(result: f32, x: f32) -> f32 {
  return select(result, x, is_nan(x));
}

// `x`, in a form that a compiler's algebra cannot see through, even where it assumes that there is
// no NaN. The one integer instruction only turns one NaN into another.
fn opaque(x: f32) -> f32 {
  return bitcast<f32>(min(bitcast<u32>(x), 0xfffffffeu));
}

// `x`, rounded before the arithmetic that uses it, which fast math would otherwise regroup with the
// arithmetic that made it. Unlike `opaque`, it costs nothing where the compiler is trusted.
fn in_order(x: f32) -> f32 {
  return from_bits(bitcast<u32>(x));
}

fn in_order_quad(x: vec4<f32>) -> vec4<f32> {
  return bitcast<vec4<f32>>(bitcast<vec4<u32>>(x) | vec4(hidden_zero));
}

// 11 bits, which float16 holds. They fall a little short of `x`, so that the rest is never 0, which
// would make NaN of an infinite factor.
fn leading(x: vec4<f32>) -> vec4<f32> {
  return bitcast<vec4<f32>>(bitcast<vec4<u32>>(x * (1.0 - 0x1p-10f)) & vec4(0xffffe000u));
}

fn neg_f32(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) ^ SIGN_BIT);
}

fn abs_f32(x: f32) -> f32 {
  return bitcast<f32>(magnitude_bits(x));
}

fn sign_f32(x: f32) -> f32 {
  return keep_nan(select(copy_sign(1.0, x), 0.0, magnitude_bits(x) == 0u), x);
}

// An integer that orders as the float does, with -0 equal to +0.
fn float_rank(x: f32) -> i32 {
  let magnitude = i32(magnitude_bits(x));
  return select(magnitude, -magnitude, bitcast<i32>(x) < 0);
}

fn are_ordered(a: f32, b: f32) -> bool {
  return max(magnitude_bits(a), magnitude_bits(b)) <= INFINITY_BITS;
}

fn equal_f32(a: f32, b: f32) -> bool {
  return (float_rank(a) == float_rank(b)) & !is_nan(a);
}

fn less_f32(a: f32, b: f32) -> bool {
  return (float_rank(a) < float_rank(b)) & are_ordered(a, b);
}

fn less_equal_f32(a: f32, b: f32) -> bool {
  return (float_rank(a) <= float_rank(b)) & are_ordered(a, b);
}

fn min_f32(a: f32, b: f32) -> f32 {
  return select(a, b, less_f32(b, a) | is_nan(b));
}

fn max_f32(a: f32, b: f32) -> f32 {
  return select(a, b, less_f32(a, b) | is_nan(b));
}

// 2^n, for n from -126 to 127.
fn power_of_two(n: i32) -> f32 {
  return bitcast<f32>(u32(n + 127) << 23u);
}

// x * 2^n for a positive normal x. Overflows to infinity and underflows to zero.
fn times_power_of_two(x: f32, n: i32) -> f32 {
  let bits = bitcast<i32>(x);
  let exponent = (bits >> 23u) + n;
  let scaled = select(bitcast<u32>(bits + (n << 23u)), INFINITY_BITS, exponent > 254);
  return bitcast<f32>(select(scaled, 0u, exponent < 1));
}

// The magnitude mantissa * 2^(exponent - 23), with bit 23 of the mantissa set.
struct FloatParts {
  mantissa: u32,
  exponent: i32,
}

// For finite nonzero x, subnormals included.
fn float_parts(x: f32) -> FloatParts {
  // FXC aborts below if it knows the range of x, as it does that of 1 + abs(y).
  let bits = magnitude_bits(in_order(x));
  // As an integer, a subnormal is 2^149 times itself.
  let is_subnormal = bits < 0x800000u;
  let normal = select(bits, bitcast<u32>(f32(bits)), is_subnormal);
  let exponent = i32(normal >> 23u) - select(127, 127 + 149, is_subnormal);
  return FloatParts((normal & 0x7fffffu) | 0x800000u, exponent);
}

// The float nearest to mantissa * 2^(exponent - 31), ties to even. Bit 31 of the mantissa is set,
// and so is one of its low 7 bits if anything nonzero was cut off below it.
fn nearest_float(sign: u32, mantissa: u32, exponent: i32) -> f32 {
  let cut = u32(clamp(-118 - exponent, 8, 32));
  let kept = (mantissa >> 1u) >> (cut - 1u);
  let rest = mantissa << (32u - cut);
  let up = u32((rest | (kept & 1u)) > SIGN_BIT);
  let bits = min((u32(clamp(exponent + 126, 0, 255)) << 23u) + kept + up, INFINITY_BITS);
  return bitcast<f32>(sign | select(bits, 0u, exponent < -150));
}

// The exact remainder of truncated division, by long division of the mantissas.
fn fmod_f32(a: f32, b: f32) -> f32 {
  if !is_finite(a) || is_nan(b) || magnitude_bits(b) == 0u {
    return not_a_number();
  }
  if magnitude_bits(a) < magnitude_bits(b) {
    return a;
  }
  let dividend = float_parts(a);
  let divisor = float_parts(b);
  var rest = dividend.mantissa % divisor.mantissa;
  for (var gap = dividend.exponent - divisor.exponent; gap > 0; gap -= 8) {
    rest = (rest << u32(min(gap, 8))) % divisor.mantissa;
  }
  // Zero comes of an underflow, since FXC drops the sign of a float that it knows to be zero.
  let shift = leading_zeros_u32(rest);
  let exponent = select(divisor.exponent + 8 - i32(shift), -200, rest == 0u);
  return nearest_float(sign_bit(a), rest << shift, exponent);
}

// The remainder of floored division, which has the divisor's sign.
fn mod_f32(a: f32, b: f32) -> f32 {
  let rest = fmod_f32(a, b);
  let crosses = (sign_bit(rest) != sign_bit(b)) & (magnitude_bits(rest) != 0u);
  return select(copy_sign(rest, b), rest + b, crosses);
}
