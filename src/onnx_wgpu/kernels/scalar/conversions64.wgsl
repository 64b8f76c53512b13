// Conversions to and from 64-bit types. A float64 is its bits, as (low, high) words.

fn f32_from_u64(a: vec2<u32>) -> f32 {
  let shift = leading_zeros64(a);
  let top = shl64(a, shift);
  return select(nearest_float(0u, top.y | min(top.x, 1u), 63 - i32(shift)), 0.0, shift == 64u);
}

fn f32_from_i64(a: vec2<u32>) -> f32 {
  return bitcast<f32>(bitcast<u32>(f32_from_u64(abs_i64(a))) | (a.y & SIGN_BIT));
}

fn f64_from_u64(a: vec2<u32>) -> vec2<u32> {
  let shift = leading_zeros64(a);
  let top = shl64(a, shift);
  let kept = shr64(top, 11u);
  let up = u32(((top.x & 0x7ffu) | (kept.x & 1u)) > 0x400u);
  // The leading bit of `kept` adds one to the exponent.
  return select(add64(kept, vec2(up, (1085u - shift) << 20u)), vec2(0u), shift == 64u);
}

fn f64_from_i64(a: vec2<u32>) -> vec2<u32> {
  return f64_from_u64(abs_i64(a)) | vec2(0u, a.y & SIGN_BIT);
}

fn f64_from_f32(x: f32) -> vec2<u32> {
  let parts = float_parts(x);
  let exponent = select(2047u, u32(parts.exponent + 1023), is_finite(x));
  let high = (exponent << 20u) | ((parts.mantissa & 0x7fffffu) >> 3u);
  let magnitude = select(vec2(parts.mantissa << 29u, high), vec2(0u), magnitude_bits(x) == 0u);
  return magnitude | vec2(0u, sign_bit(x));
}

fn exponent_f64(x: vec2<u32>) -> i32 {
  return i32((x.y >> 20u) & 0x7ffu) - 1023;
}

fn is_nan_f64(x: vec2<u32>) -> bool {
  return ((x.y & ~SIGN_BIT) | min(x.x, 1u)) > 0x7ff00000u;
}

fn is_inf_f64(x: vec2<u32>) -> bool {
  return ((x.y & ~SIGN_BIT) == 0x7ff00000u) & (x.x == 0u);
}

fn f32_from_f64(x: vec2<u32>) -> f32 {
  let mantissa = SIGN_BIT | (x.y << 11u) | (x.x >> 21u) | min(x.x << 11u, 1u);
  let nearest = nearest_float(x.y & SIGN_BIT, mantissa, exponent_f64(x));
  return select(nearest, not_a_number(), is_nan_f64(x));
}

// Rounds to odd, so that rounding again to a narrower float equals rounding once.
fn odd_f32_from_f64(x: vec2<u32>) -> f32 {
  return f32_from_f64(vec2((x.x & 0xe0000000u) | (min(x.x << 3u, 1u) << 29u), x.y));
}

// Truncates. Values out of range wrap, so this serves for unsigned types too.
fn i64_from_f64(x: vec2<u32>) -> vec2<u32> {
  let mantissa = vec2(x.x, (x.y & 0xfffffu) | 0x100000u);
  let shift = exponent_f64(x) - 52;
  let magnitude = select(shl64(mantissa, u32(shift)), shr64(mantissa, u32(-shift)), shift < 0);
  return select(magnitude, neg64(magnitude), is_negative64(x));
}

fn i64_from_f32(x: f32) -> vec2<u32> {
  return i64_from_f64(f64_from_f32(x));
}
