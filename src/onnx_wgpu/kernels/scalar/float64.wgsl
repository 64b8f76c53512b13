// float64, as the (low, high) words of its bits. All of these are as IEEE 754 says, subnormals too.

fn add_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(add_extended(extended_from_f64(a), extended_from_f64(b)));
}

fn sub_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return add_f64(a, neg_f64(b));
}

fn mul_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(mul_extended(extended_from_f64(a), extended_from_f64(b)));
}

fn div_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(div_extended(extended_from_f64(a), extended_from_f64(b)));
}

fn sqrt_f64(x: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(sqrt_extended(extended_from_f64(x)));
}

fn fmod_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let x = extended_from_f64(a);
  let y = extended_from_f64(b);
  if x.exponent == FAR_EXPONENT || y.exponent == -FAR_EXPONENT || is_nan_f64(b) {
    return vec2(0u, 0x7ff80000u);
  }
  if x.exponent < y.exponent {
    return a;
  }
  let rest = divide_mantissas(x, y, x.exponent - y.exponent + 1).zw;
  return f64_from_extended(make_extended(rest, y.exponent, x.flags));
}

// The remainder of floored division, which has the divisor's sign.
fn mod_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let rest = fmod_f64(a, b);
  let crosses = is_negative64(rest ^ b) & !is_zero64(abs_f64(rest));
  return select(copy_sign_f64(rest, b), add_f64(rest, b), crosses);
}

fn neg_f64(x: vec2<u32>) -> vec2<u32> {
  return x ^ vec2(0u, SIGN_BIT);
}

fn abs_f64(x: vec2<u32>) -> vec2<u32> {
  return vec2(x.x, x.y & ~SIGN_BIT);
}

fn copy_sign_f64(magnitude: vec2<u32>, source: vec2<u32>) -> vec2<u32> {
  return abs_f64(magnitude) | vec2(0u, source.y & SIGN_BIT);
}

fn sign_f64(x: vec2<u32>) -> vec2<u32> {
  let unit = select(copy_sign_f64(vec2(0u, 0x3ff00000u), x), vec2(0u), is_zero64(abs_f64(x)));
  return select(unit, x, is_nan_f64(x));
}

// An int64 that orders as the float does, with -0 equal to +0.
fn float_rank64(x: vec2<u32>) -> vec2<u32> {
  return select(x, neg64(abs_f64(x)), is_negative64(x));
}

fn equal_f64(a: vec2<u32>, b: vec2<u32>) -> bool {
  return all(float_rank64(a) == float_rank64(b)) & !is_nan_f64(a);
}

fn less_f64(a: vec2<u32>, b: vec2<u32>) -> bool {
  return less_i64(float_rank64(a), float_rank64(b)) & !is_nan_f64(a) & !is_nan_f64(b);
}

fn less_equal_f64(a: vec2<u32>, b: vec2<u32>) -> bool {
  return less_f64(a, b) | equal_f64(a, b);
}

fn min_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return select(a, b, less_f64(b, a) | is_nan_f64(b));
}

fn max_f64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return select(a, b, less_f64(a, b) | is_nan_f64(b));
}

fn relu_f64(x: vec2<u32>) -> vec2<u32> {
  return max_f64(vec2(0u), x);
}

// `whole` with the sign of x, unless x is too large to have a fraction.
fn made_whole_f64(x: vec2<u32>, whole: vec2<u32>) -> vec2<u32> {
  return select(copy_sign_f64(f64_from_i64(whole), x), x, exponent_f64(x) >= 52);
}

fn floor_f64(x: vec2<u32>) -> vec2<u32> {
  let truncated = i64_from_f64(x);
  return made_whole_f64(x, sub64(truncated, vec2(u32(less_f64(x, f64_from_i64(truncated))), 0u)));
}

fn ceil_f64(x: vec2<u32>) -> vec2<u32> {
  return neg_f64(floor_f64(neg_f64(x)));
}

fn round_f64(x: vec2<u32>) -> vec2<u32> {
  // Adding 2^52 rounds, and leaves the integer in the low bits.
  let shifter = vec2(0u, 0x43300000u);
  return made_whole_f64(x, sub64(add_f64(abs_f64(x), shifter), shifter));
}
