// IEEE division. WGSL's own may be 2.5 ULP off and its `fma` need not be fused, so the remainder of
// an estimate is taken in integers.

// The only inexact division here and in quantization. Tests replace it with a worse one.
fn reciprocal_estimate(x: f32) -> f32 {
  return 1.0 / x;
}

// For two mantissas of 24 bits: the first 25 bits of their quotient, and 0 if that is all of it.
fn quotient_bits(dividend: u32, divisor: u32) -> vec2<u32> {
  let numerator = dividend << u32(dividend < divisor);
  let inverse = reciprocal_estimate(f32(divisor));
  // Too low by less than 128, so that its remainder fits in a word.
  let estimate = u32(f32(numerator) * (inverse * 0x1p24f) - 64.0);
  let rest = (numerator << 24u) - estimate * divisor;
  let correction = u32(f32(rest) * inverse + 0.5);  // Right, or 1 too high.
  let remainder = i32(rest - correction * divisor);
  return vec2(estimate + correction + u32(remainder >> 31u), u32(remainder));
}

// For any operands. Call it alone in a branch that is seldom taken, where shorter code counts.
fn div_general_f32(a: f32, b: f32) -> f32 {
  let sign = sign_bit(a) ^ sign_bit(b);
  let a_bits = magnitude_bits(a);
  let b_bits = magnitude_bits(b);
  if max(a_bits - 1u, b_bits - 1u) >= INFINITY_BITS - 1u {  // A zero, an infinity or NaN.
    let limit = from_bits(sign | select(0u, INFINITY_BITS, a_bits > b_bits));
    return select(limit, not_a_number(), !are_ordered(a, b) | (a_bits == b_bits));
  }
  let dividend = float_parts(a);
  let divisor = float_parts(b);
  let quotient = quotient_bits(dividend.mantissa, divisor.mantissa);
  let exponent = dividend.exponent - divisor.exponent - i32(dividend.mantissa < divisor.mantissa);
  return nearest_float(sign, (quotient.x << 7u) | min(quotient.y, 1u), exponent);
}

// The same, with a short path where the operands and the quotient are normal numbers.
fn div_exact_f32(a: f32, b: f32) -> f32 {
  let sign = sign_bit(a) ^ sign_bit(b);
  // Exponents are lowered by 1, which makes the normal ones 0 to 253, and which the leading bit of
  // the quotient adds back. The difference borrows just where the dividend's mantissa is smaller.
  let bits = vec2(magnitude_bits(a), magnitude_bits(b)) - 0x800000u;
  let exponent = (bits.x - bits.y + (126u << 23u)) & 0xff800000u;
  let mantissas = (bits & vec2(0x7fffffu)) | vec2(0x800000u);
  // A normal quotient is never a tie. It precedes the branch, so that elements can share a divisor.
  let nearest = (quotient_bits(mantissas.x, mantissas.y).x + 1u) >> 1u;
  var quotient = bitcast<f32>(sign | (exponent + nearest));
  if max(max(bits.x, bits.y), exponent) >= 254u << 23u {
    quotient = div_general_f32(a, b);
  }
  return quotient;
}
