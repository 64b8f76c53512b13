// Exponentials, logarithms and what is built on them, to a few ULP over the whole range. WGSL's own
// exp loses accuracy as its argument grows, and its log has only absolute accuracy near 1.

const LN_2 = 0.6931471805599453;
const LOG2_E = 1.4426950408889634;

// e^x * 2^shift, which need not overflow where e^x does.
fn shifted_exp(x: f32, shift: i32) -> f32 {
  let bounded = clamp(x, -128.0, 128.0);
  let n = round(bounded * LOG2_E);
  // ln 2 in two parts, the first so short that its product with n is exact.
  // The `min` never acts, but keeps the compiler from adding the parts together again.
  let rest = fma(n, 2.12194440e-4, min(fma(n, -0.693359375, bounded), 1.0));
  return keep_nan(times_power_of_two(exp(rest), i32(n) + shift), x);
}

fn exp_f32(x: f32) -> f32 {
  return shifted_exp(x, 0);
}

fn expm1_f32(x: f32) -> f32 {
  let tail = 1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040 + x * (1.0 / 40320)));
  let series = x * (1.0 + x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * tail))));
  return select(exp_f32(x) - 1.0, series, magnitude_bits(x) < bitcast<u32>(0.5f));
}

// atanh(s) / s - 1, for |s| up to 0.172.
fn atanh_excess(s: f32) -> f32 {
  let z = s * s;
  return z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11)))));
}

// log(1 + f), for 1 + f between sqrt(1/2) and sqrt(2).
fn log_near_one(f: f32) -> f32 {
  let s = f / (2.0 + f);
  return f - s * (f - 2.0 * atanh_excess(s));
}

// |x| as mantissa * 2^(exponent - 24), with the mantissa within a factor of sqrt(2) of 2^24.
fn centred_parts(x: f32) -> FloatParts {
  let parts = float_parts(x);
  let high = parts.mantissa > 0xb504f3u;
  return FloatParts(parts.mantissa << u32(!high), parts.exponent + i32(high));
}

fn log_f32(x: f32) -> f32 {
  let parts = centred_parts(x);
  let f = f32(i32(parts.mantissa) - 0x1000000) * 0x1p-24f;
  var result = f32(parts.exponent) * LN_2 + log_near_one(f);
  result = select(x, result, is_finite(x));
  result = select(result, not_a_number(), sign_bit(x) != 0u);
  return select(result, from_bits(SIGN_BIT | INFINITY_BITS), magnitude_bits(x) == 0u);
}

fn log1p_f32(x: f32) -> f32 {
  return select(log_f32(1.0 + x), log_near_one(x), magnitude_bits(x) < bitcast<u32>(0.29f));
}

// Below 1, a minimax fit within 5e-9. Above, the error of WGSL's exp2 fades faster than it grows.
fn tanh_f32(x: f32) -> f32 {
  let z = x * x;
  let high = 0.02148665 + z * (-0.0079460945 + z * (0.0023013558 - z * 0.00035844947));
  let small = x * (1.0 + z * (-0.33333296 + z * (0.13332345 + z * (-0.0538798 + z * high))));
  let large = 1.0 - 2.0 / (exp2(min(abs(x), 10.0) * (2.0 * LOG2_E)) + 1.0);
  let one = bitcast<u32>(1.0f);
  let is_large = magnitude_bits(x) - one <= INFINITY_BITS - one;  // NaN takes the polynomial.
  return select(small, copy_sign(large, x), is_large);
}

fn sinh_f32(x: f32) -> f32 {
  let half = shifted_exp(abs(x), -1);
  let z = x * x;
  let series = x * (1.0 + z * (1.0 / 6 + z * (1.0 / 120 + z * (1.0 / 5040 + z * (1.0 / 362880)))));
  let large = half - 0.25 / min(half, 1e18);
  return copy_sign(select(large, series, magnitude_bits(x) < bitcast<u32>(1.0f)), x);
}

fn cosh_f32(x: f32) -> f32 {
  let half = shifted_exp(abs(x), -1);
  return half + 0.25 / min(half, 1e18);
}

fn asinh_f32(x: f32) -> f32 {
  let a = abs(x);
  let huge = magnitude_bits(x) > bitcast<u32>(1e9f);
  let excess = select(a + a * a / (1.0 + sqrt(1.0 + a * a)), a, huge);
  return copy_sign(log1p_f32(excess) + select(0.0, LN_2, huge), x);
}

fn acosh_f32(x: f32) -> f32 {
  let t = in_order(x - 1.0);
  let huge = magnitude_bits(x) > bitcast<u32>(1e9f);
  let result = log1p_f32(select(t + sqrt(t * (t + 2.0)), x, huge)) + select(0.0, LN_2, huge);
  return select(result, not_a_number(), less_f32(x, 1.0));
}

fn atanh_f32(x: f32) -> f32 {
  let a = abs(x);
  let inside = select(0.5 * log1p_f32(2.0 * a / (1.0 - a)), infinity(), a == 1.0);
  return select(copy_sign(inside, x), not_a_number(), magnitude_bits(x) > bitcast<u32>(1.0f));
}

// The Chebyshev fit of Numerical Recipes, whose relative error is below 1.2e-7.
fn erfc_f32(x: f32) -> f32 {
  let a = min(abs(x), 11.0);
  let t = 1.0 / (1.0 + 0.5 * a);
  let high = 0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277)));
  let fit = 1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806 + t * high)));
  let tail = t * exp(t * fit - 1.26551223 - a * a);
  return keep_nan(select(tail, 2.0 - tail, sign_bit(x) != 0u), x);
}

fn erf_f32(x: f32) -> f32 {
  let z = x * x;
  let tail = -1.0 / 42 + z * (1.0 / 216 + z * (-1.0 / 1320 + z * (1.0 / 9360)));
  let series = 1.1283791670955126 * x * (1.0 + z * (-1.0 / 3 + z * (0.1 + z * tail)));
  let large = copy_sign(1.0 - erfc_f32(abs(x)), x);
  return select(large, series, magnitude_bits(x) < bitcast<u32>(0.6f));
}

// log(exp(a) + exp(b)), without overflow.
fn log_add_exp_f32(a: f32, b: f32) -> f32 {
  let high = max_f32(a, b);
  let low = min_f32(a, b);
  return select(high, high + log1p_f32(exp_f32(low - high)), is_finite(high) & is_finite(low));
}
