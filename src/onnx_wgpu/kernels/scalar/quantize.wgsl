// Quantization with a correctly rounded quotient, although WGSL's division may be 2.5 ULP off.
// An estimate decides all but the near-ties, which integer arithmetic on the mantissas settles.

// The only inexact division here. Tests replace it with a worse one.
fn reciprocal_estimate(x: f32) -> f32 {
  return 1.0 / x;
}

// IEEE division.
fn div_exact_f32(a: f32, b: f32) -> f32 {
  let sign = sign_bit(a) ^ sign_bit(b);
  let a_bits = magnitude_bits(a);
  let b_bits = magnitude_bits(b);
  if max(a_bits - 1u, b_bits - 1u) >= INFINITY_BITS - 1u {  // A zero, an infinity or NaN.
    let limit = from_bits(sign | select(0u, INFINITY_BITS, a_bits > b_bits));
    return select(limit, not_a_number(), !are_ordered(a, b) | (a_bits == b_bits));
  }
  let dividend = float_parts(a);
  let divisor = float_parts(b);
  let smaller = dividend.mantissa < divisor.mantissa;
  let numerator = dividend.mantissa << u32(smaller);
  // A 25-bit quotient, too low by less than 128, so that its remainder fits in a word.
  let estimate = u32(f32(numerator) * reciprocal_estimate(f32(divisor.mantissa)) * 0x1p24f) - 64u;
  let remainder = (numerator << 24u) - estimate * divisor.mantissa;
  let correction = remainder / divisor.mantissa;
  let inexact = u32(remainder != correction * divisor.mantissa);
  let exponent = dividend.exponent - divisor.exponent - i32(smaller);
  return nearest_float(sign, ((estimate + correction) << 7u) | inexact, exponent);
}

// Whether x * (1 / scale) is safe from NaN, overflow and flushed subnormals that matter:
// both are below 2^60 in magnitude, and the scale is at least 2^-60.
fn can_estimate(x: f32, scale: f32) -> bool {
  let usual_scale = magnitude_bits(scale) - (67u << 23u) < (120u << 23u);
  return usual_scale & (magnitude_bits(x) < (187u << 23u));
}

// Rounds away the low bits of a quotient's mantissa. The quotient of two numbers of some precision
// is never halfway between two others, so ties need no care.
fn drop_bits(quotient: f32, count: u32) -> f32 {
  let unit = 1u << count;
  return bitcast<f32>((bitcast<u32>(quotient) + (unit >> 1u)) & (0u - unit));
}

struct Steps {
  count: f32,
  is_doubtful: bool,
}

// round(x / scale) within +-span, where x, the scale and the quotient have `dropped` fewer mantissa
// bits than float32.
fn estimate_steps(x: f32, scale: f32, span: f32, dropped: u32) -> Steps {
  let estimate = clamp(x * reciprocal_estimate(scale), -span, span);
  // The rounded quotient lies between these: the estimate is off by at most 2^-21 of itself.
  let inner = drop_bits(estimate * (1.0 - 0x1.8p-21), dropped);
  let outer = drop_bits(estimate * (1.0 + 0x1.8p-21), dropped);
  let count = round(inner);
  return Steps(count, ((inner != outer) & (abs(outer - count) >= 0.5)) | !can_estimate(x, scale));
}

fn offset_steps(count: f32, zero_point: i32, least: i32, greatest: i32) -> i32 {
  // Adding 1.5 * 2^23 leaves the integer in the low bits, and is faster than a conversion.
  return clamp(bitcast<i32>(count + 0x1.8p23f) - 0x4b400000 + zero_point, least, greatest);
}

// saturate(round(x / scale) + zero_point). NaN gives `least`.
fn quantize_integer(
  x: f32, scale: f32, zero_point: i32, least: i32, greatest: i32, dropped: u32,
) -> i32 {
  let span = f32(greatest - least + 1);
  var steps = estimate_steps(x, scale, span, dropped);
  if steps.is_doubtful {
    let quotient = div_exact_f32(x, scale);
    let bounded = clamp(select(quotient, -span, is_nan(quotient)), -span, span);
    steps.count = round(drop_bits(bounded, dropped));
  }
  return offset_steps(steps.count, zero_point, least, greatest);
}

var<private> has_doubt: bool;

// The same with no branch. If it sets `has_doubt`, the caller must ask `quantize_integer`.
fn quantize_guess(
  x: f32, scale: f32, zero_point: i32, least: i32, greatest: i32, dropped: u32,
) -> i32 {
  let steps = estimate_steps(x, scale, f32(greatest - least + 1), dropped);
  has_doubt |= steps.is_doubtful;
  return offset_steps(steps.count, zero_point, least, greatest);
}

// x / scale, good enough to round to any format whose ties have `tie_bits` trailing zero bits.
fn quantize_quotient(x: f32, scale: f32, tie_bits: u32) -> f32 {
  let estimate = x * reciprocal_estimate(scale);
  let near_tie = ((bitcast<u32>(estimate) + 12u) & ((1u << tie_bits) - 1u)) <= 24u;
  if (near_tie & (magnitude_bits(x) != 0u)) | !can_estimate(x, scale) {
    return div_exact_f32(x, scale);
  }
  return estimate;
}
