// Floats with a mantissa of 64 bits, made of integers. float64 is computed in them and rounded once.
//
// An operation truncates, and sets the last bit if that dropped anything, so that its result still
// rounds correctly. Zero and infinity are 2^-FAR_EXPONENT and 2^FAR_EXPONENT, which gives most of
// their rules for nothing.

const FAR_EXPONENT = 0x100000;
const NAN_FLAG = 1u;

// mantissa * 2^(exponent - 63), with bit 63 set. The flags are SIGN_BIT and NAN_FLAG.
struct Extended {
  mantissa: vec2<u32>,
  exponent: i32,
  flags: u32,
}

// From any mantissa.
fn make_extended(mantissa: vec2<u32>, exponent: i32, flags: u32) -> Extended {
  let shift = leading_zeros64(mantissa);
  let own = select(exponent - i32(shift), -FAR_EXPONENT, shift == 64u);
  let is_far = abs(own) > FAR_EXPONENT / 4;
  let top = select(shl64(mantissa, shift), vec2(0u, SIGN_BIT), is_far);
  return Extended(top, select(own, select(FAR_EXPONENT, -FAR_EXPONENT, own < 0), is_far), flags);
}

// 2^exponent, with these flags.
fn power_extended(exponent: i32, flags: u32) -> Extended {
  return Extended(vec2(0u, SIGN_BIT), exponent, flags);
}

fn extended_from_i32(n: i32) -> Extended {
  return make_extended(vec2(0u, magnitude_i32(n)), 31, u32(n) & SIGN_BIT);
}

fn extended_from_f64(x: vec2<u32>) -> Extended {
  let field = exponent_f64(x);
  let high = (select(SIGN_BIT, 0u, field == -1023) | ((x.y << 11u) & ~SIGN_BIT)) | (x.x >> 21u);
  let exponent = select(max(field, -1022), FAR_EXPONENT, field == 1024);
  return make_extended(vec2(x.x << 11u, high), exponent, (x.y & SIGN_BIT) | u32(is_nan_f64(x)));
}

fn sticky_shr64(a: vec2<u32>, count: u32) -> vec2<u32> {
  let kept = shr64(a, count);
  return kept | vec2(u32(any(shl64(kept, count) != a)), 0u);
}

// The nearest, ties to even.
fn f64_from_extended(a: Extended) -> vec2<u32> {
  // The leading bit of `kept` adds one to the exponent, unless the result is subnormal.
  let field = min(a.exponent + 1022, 2046);
  let top = sticky_shr64(a.mantissa, u32(max(-field, 0)));
  let kept = shr64(top, 11u);
  let up = u32(((top.x & 0x7ffu) | (kept.x & 1u)) > 0x400u);
  let magnitude = min_u64(add64(kept, vec2(up, u32(max(field, 0)) << 20u)), vec2(0u, 0x7ff00000u));
  let signed_bits = magnitude | vec2(0u, a.flags & SIGN_BIT);
  return select(signed_bits, vec2(0u, 0x7ff80000u), (a.flags & NAN_FLAG) != 0u);
}

fn neg_extended(a: Extended) -> Extended {
  return Extended(a.mantissa, a.exponent, a.flags ^ SIGN_BIT);
}

fn add_extended(a: Extended, b: Extended) -> Extended {
  let gap = a.exponent - b.exponent;
  let swaps = (gap < 0) | ((gap == 0) & less_u64(a.mantissa, b.mantissa));
  let large = sticky_shr64(select(a.mantissa, b.mantissa, swaps), 1u);
  let small = sticky_shr64(select(b.mantissa, a.mantissa, swaps), 1u + magnitude_i32(gap));
  let are_opposed = (a.flags ^ b.flags) >= SIGN_BIT;
  let sum = add64(large, select(small, neg64(small), are_opposed));
  let negative = select(select(a.flags, b.flags, swaps) & SIGN_BIT, 0u, is_zero64(sum));
  let is_undefined = are_opposed & (min(a.exponent, b.exponent) == FAR_EXPONENT);
  let flags = negative | ((a.flags | b.flags) & NAN_FLAG) | u32(is_undefined);
  return make_extended(sum, max(a.exponent, b.exponent) + 1, flags);
}

fn product_flags(a: Extended, b: Extended, is_undefined: bool) -> u32 {
  return ((a.flags ^ b.flags) & SIGN_BIT) | ((a.flags | b.flags) & NAN_FLAG) | u32(is_undefined);
}

fn mul_extended(a: Extended, b: Extended) -> Extended {
  let low = mul_wide(a.mantissa.x, b.mantissa.x);
  let left = add64(mul_wide(a.mantissa.y, b.mantissa.x), vec2(low.y, 0u));
  let right = add64(mul_wide(a.mantissa.x, b.mantissa.y), vec2(left.x, 0u));
  let carried = add64(vec2(left.y, 0u), vec2(right.y, 0u));
  let high = add64(mul_wide(a.mantissa.y, b.mantissa.y), carried);
  let flags = product_flags(a, b, abs(a.exponent - b.exponent) == 2 * FAR_EXPONENT);
  return make_extended(high | vec2(min(low.x | right.x, 1u), 0u), a.exponent + b.exponent + 1, flags);
}

// Long division, for `bits` bits. The last of the quotient are in xy, and twice the remainder in zw.
fn divide_mantissas(a: Extended, b: Extended, bits: i32) -> vec4<u32> {
  let divisor = shr64(b.mantissa, 1u);
  var rest = shr64(a.mantissa, 1u);
  var quotient = vec2(0u);
  for (var bit = 0; bit < bits; bit++) {
    let fits = !less_u64(rest, divisor);
    rest = select(rest, sub64(rest, divisor), fits);
    rest = add64(rest, rest);
    quotient = add64(quotient, quotient) | vec2(u32(fits), 0u);
  }
  return vec4(quotient, rest);
}

fn div_extended(a: Extended, b: Extended) -> Extended {
  let parts = divide_mantissas(a, b, 64);
  let flags = product_flags(a, b, abs(a.exponent + b.exponent) == 2 * FAR_EXPONENT);
  return make_extended(parts.xy | vec2(min(parts.z | parts.w, 1u), 0u), a.exponent - b.exponent, flags);
}

// Digit by digit.
fn sqrt_extended(a: Extended) -> Extended {
  var digits = shr64(a.mantissa, u32(~a.exponent) & 1u);
  var root = vec2(0u);
  var rest = vec2(0u);
  for (var bit = 0; bit < 60; bit++) {
    rest = shl64(rest, 2u) | vec2(digits.y >> 30u, 0u);
    digits = shl64(digits, 2u);
    let trial = shl64(root, 2u) | vec2(1u, 0u);
    let fits = !less_u64(rest, trial);
    rest = select(rest, sub64(rest, trial), fits);
    root = add64(root, root) | vec2(u32(fits), 0u);
  }
  let flags = a.flags | u32((a.flags >= SIGN_BIT) & (a.exponent > -FAR_EXPONENT));
  return make_extended(root | vec2(min(rest.x | rest.y, 1u), 0u), (a.exponent >> 1u) + 4, flags);
}
