// Quantization with a correctly rounded quotient, although WGSL's division may be 2.5 ULP off.
// An estimate decides all but the near-ties, which exact division settles.

// Whether x * (1 / scale) is safe from NaN, overflow and flushed subnormals that matter:
// both are below 2^60 in magnitude, and the scale is at least 2^-60.
fn can_estimate(x: f32, scale: f32) -> bool {
  let usual_scale = magnitude_bits(scale) - (67u << 23u) < (120u << 23u);
  return usual_scale & (magnitude_bits(x) < (187u << 23u));
}

// x / scale in a precision with `dropped` fewer mantissa bits than float32, which both operands have.
// For float32 it is off by at most 2^-21 of itself, and otherwise rounded correctly if it is normal.
fn estimate_quotient(x: f32, scale: f32, dropped: u32) -> f32 {
  let estimate = x * reciprocal_estimate(scale);
  if dropped == 0u { return estimate; }
  // Such a quotient is never a tie, and for bfloat16 it is further from one than the estimate errs.
  let half = (1u << dropped) >> 1u;
  let kept = 0u - (1u << dropped);
  if dropped == 16u { return bitcast<f32>((bitcast<u32>(estimate) + half) & kept); }
  // For float16, the nearest tie times the scale has 23 bits, so the comparison is exact.
  let tie = (bitcast<u32>(estimate) & kept) | half;
  return bitcast<f32>(select(tie - half, tie + half, abs(x) > abs(bitcast<f32>(tie) * scale)));
}

fn exact_quotient(x: f32, scale: f32, dropped: u32) -> f32 {
  let quotient = div_general_f32(x, scale);
  if dropped == 13u { return round_float16(quotient); }
  return select(quotient, round_bfloat16(quotient), dropped == 16u);
}

// A `guess_quantize_*` has no branch. If it sets this, the caller must ask its `quantize_*`.
var<private> has_doubt: bool;

fn offset_steps(count: f32, zero_point: i32, least: i32, greatest: i32) -> i32 {
  // Adding 1.5 * 2^23 leaves the integer in the low bits, and is faster than a conversion.
  let sum = count + bitcast<f32>(0x4b400000 + zero_point);
  return bitcast<i32>(clamp(sum, 0x1.8p23f + f32(least), 0x1.8p23f + f32(greatest))) - 0x4b400000;
}

fn guess_quantize_integer(
  x: f32, scale: f32, zero_point: i32, least: i32, greatest: i32, dropped: u32,
) -> i32 {
  var quotient = estimate_quotient(x, scale, dropped);
  has_doubt |= !can_estimate(x, scale);
  if dropped == 0u {
    // The true quotient lies between two that are a little nearer to and further from zero.
    let bounded = clamp(quotient, f32(least - greatest - 1), f32(greatest - least + 1));
    quotient = bounded * (1.0 - 0x1.8p-21);
    has_doubt |= abs(bounded * (1.0 + 0x1.8p-21) - round(quotient)) >= 0.5;
  }
  return offset_steps(round(quotient), zero_point, least, greatest);
}

// saturate(round(x / scale) + zero_point). NaN gives `least`.
fn quantize_integer(
  x: f32, scale: f32, zero_point: i32, least: i32, greatest: i32, dropped: u32,
) -> i32 {
  has_doubt = false;
  let guess = guess_quantize_integer(x, scale, zero_point, least, greatest, dropped);
  if !has_doubt { return guess; }
  let quotient = exact_quotient(x, scale, dropped);
  let bounded = clamp(select(quotient, -0x1p20f, is_nan(quotient)), -0x1p20f, 0x1p20f);
  return offset_steps(round(bounded), zero_point, least, greatest);
}
