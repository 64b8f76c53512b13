// Functions of float64. Their series have 11 bits to spare, so nearly every result is the nearest.

// The first part has 32 bits, so that its product with an exponent is exact.
const LN_2_HIGH = Extended(vec2(0x00000000u, 0xb17217f7u), -1, 0u);
const LN_2_LOW = Extended(vec2(0xc9e3b398u, 0xd1cf79abu), -33, 0u);
const HALF_PI_EXTENDED = Extended(vec2(0x2168c235u, 0xc90fdaa2u), 0, 0u);
const TWO_OVER_ROOT_PI = Extended(vec2(0x14db688du, 0x906eba82u), 0, 0u);
// The bits of 2 / pi, after 96 zeros.
const TWO_OVER_PI = array(
  0u, 0u, 0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u,
  0xdb629599u, 0x3c439041u, 0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau,
  0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu, 0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u,
  0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu, 0x1ff897ffu, 0xde05980fu, 0xef2f118bu,
  0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du, 0x7527bac7u, 0xebe5f17bu,
  0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu,
);

fn plus_one_extended(a: Extended) -> Extended {
  return add_extended(a, power_extended(0, 0u));
}

fn scaled_extended(a: Extended, octaves: i32) -> Extended {
  return make_extended(a.mantissa, a.exponent + octaves, a.flags);
}

// 1 + z r(1) + z^2 r(1) r(2) + ..., where r(k) is p.x k + p.y over q.x k^2 + q.y k + q.z.
// Each ratio is below 1, and each divisor below 2^16.
fn series_extended(z: Extended, terms: i32, p: vec2<i32>, q: vec3<i32>) -> Extended {
  var sum = power_extended(0, 0u);
  for (var k = terms; k > 0; k--) {
    let divisor = u32((q.x * k + q.y) * k + q.z);
    var rest = u32(p.x * k + p.y);
    var ratio = vec2(0u);
    for (var digit = 0; digit < 4; digit++) {
      ratio = shl64(ratio, 16u) | vec2((rest << 16u) / divisor, 0u);
      rest = (rest << 16u) % divisor;
    }
    sum = plus_one_extended(mul_extended(mul_extended(sum, z), make_extended(ratio, -1, 0u)));
  }
  return sum;
}

// For |x| up to 1/2.
fn small_expm1_extended(x: Extended) -> Extended {
  return mul_extended(x, series_extended(x, 17, vec2(0, 1), vec3(0, 1, 1)));
}

// x + n ln 2.
fn plus_octaves_extended(x: Extended, n: i32) -> Extended {
  let count = extended_from_i32(n);
  return add_extended(add_extended(x, mul_extended(count, LN_2_HIGH)), mul_extended(count, LN_2_LOW));
}

fn exp_extended(given: Extended) -> Extended {
  // From 2048 on, all results are beyond float64 alike.
  let x = Extended(given.mantissa, min(given.exponent, 11), given.flags);
  let size = f32(x.mantissa.y) * power_of_two(max(x.exponent, -60) - 31);
  let n = i32(round(select(size, -size, x.flags >= SIGN_BIT) * LOG2_E));
  return scaled_extended(plus_one_extended(small_expm1_extended(plus_octaves_extended(x, -n))), n);
}

fn expm1_extended(x: Extended) -> Extended {
  if x.exponent < -1 {
    return small_expm1_extended(x);
  }
  return add_extended(exp_extended(x), power_extended(0, SIGN_BIT));
}

// log(1 + f), as 2 atanh(f / (2 + f)), for 1 + f between sqrt(1/2) and sqrt(2).
fn small_log1p_extended(f: Extended) -> Extended {
  let s = div_extended(f, add_extended(f, power_extended(1, 0u)));
  let sum = series_extended(mul_extended(s, s), 13, vec2(2, -1), vec3(0, 2, 1));
  return scaled_extended(mul_extended(s, sum), 1);
}

fn log_extended(x: Extended) -> Extended {
  let is_undefined = ((x.flags & NAN_FLAG) != 0u) | ((x.flags >= SIGN_BIT) & (x.exponent > -FAR_EXPONENT));
  if is_undefined || abs(x.exponent) == FAR_EXPONENT {
    return power_extended(FAR_EXPONENT, (u32(x.exponent) & SIGN_BIT) | u32(is_undefined));
  }
  let is_high = i32(x.mantissa.y > 0xb504f333u);
  let f = add_extended(Extended(x.mantissa, -is_high, 0u), power_extended(0, SIGN_BIT));
  return plus_octaves_extended(small_log1p_extended(f), x.exponent + is_high);
}

fn log1p_extended(x: Extended) -> Extended {
  if x.exponent < -2 {
    return small_log1p_extended(x);
  }
  return log_extended(plus_one_extended(x));
}

fn exp_f64(x: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(exp_extended(extended_from_f64(x)));
}

fn expm1_f64(x: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(expm1_extended(extended_from_f64(x)));
}

fn log_f64(x: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(log_extended(extended_from_f64(x)));
}

fn log1p_f64(x: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(log1p_extended(extended_from_f64(x)));
}

fn sigmoid_f64(x: vec2<u32>) -> vec2<u32> {
  let total = plus_one_extended(exp_extended(extended_from_f64(neg_f64(x))));
  return f64_from_extended(div_extended(power_extended(0, 0u), total));
}

fn tanh_f64(x: vec2<u32>) -> vec2<u32> {
  let grown = expm1_extended(scaled_extended(extended_from_f64(x), 1));
  return f64_from_extended(div_extended(grown, add_extended(grown, power_extended(1, 0u))));
}

fn sinh_f64(x: vec2<u32>) -> vec2<u32> {
  let grown = expm1_extended(extended_from_f64(abs_f64(x)));
  let twice = add_extended(grown, div_extended(grown, plus_one_extended(grown)));
  return copy_sign_f64(f64_from_extended(scaled_extended(twice, -1)), x);
}

fn cosh_f64(x: vec2<u32>) -> vec2<u32> {
  let grown = exp_extended(extended_from_f64(x));
  let twice = add_extended(grown, div_extended(power_extended(0, 0u), grown));
  return f64_from_extended(scaled_extended(twice, -1));
}

// x / (1 + sqrt(1 + x^2)): the tangent of half the angle whose tangent is x.
fn half_tangent_extended(x: Extended) -> Extended {
  return div_extended(x, plus_one_extended(sqrt_extended(plus_one_extended(mul_extended(x, x)))));
}

fn asinh_f64(x: vec2<u32>) -> vec2<u32> {
  let a = extended_from_f64(abs_f64(x));
  let y = log1p_extended(mul_extended(a, plus_one_extended(half_tangent_extended(a))));
  return select(copy_sign_f64(f64_from_extended(y), x), x, is_inf_f64(x));
}

fn acosh_f64(x: vec2<u32>) -> vec2<u32> {
  let t = add_extended(extended_from_f64(x), power_extended(0, SIGN_BIT));
  let root = mul_extended(sqrt_extended(t), sqrt_extended(add_extended(t, power_extended(1, 0u))));
  return f64_from_extended(log1p_extended(add_extended(t, root)));
}

fn atanh_f64(x: vec2<u32>) -> vec2<u32> {
  let a = extended_from_f64(abs_f64(x));
  let ratio = div_extended(scaled_extended(a, 1), plus_one_extended(neg_extended(a)));
  return copy_sign_f64(f64_from_extended(scaled_extended(log1p_extended(ratio), -1)), x);
}

// 2 x exp(-x^2) / sqrt(pi) times a series of positive terms. From 6 on, the nearest result is 1.
fn erf_f64(bits: vec2<u32>) -> vec2<u32> {
  let x = extended_from_f64(copy_sign_f64(min_f64(abs_f64(bits), vec2(0u, 0x40180000u)), bits));
  let square = mul_extended(x, x);
  let sum = series_extended(scaled_extended(square, 1), 110, vec2(0, 1), vec3(0, 2, 1));
  let factor = mul_extended(mul_extended(x, TWO_OVER_ROOT_PI), exp_extended(neg_extended(square)));
  return f64_from_extended(mul_extended(factor, sum));
}

// With the special cases of C. A whole power is exact wherever the result is representable.
fn pow_f64(base: vec2<u32>, power: vec2<u32>) -> vec2<u32> {
  let one = vec2(0u, 0x3ff00000u);
  if all(base == one) || is_zero64(abs_f64(power)) || (all(abs_f64(base) == one) && is_inf_f64(power)) {
    return one;
  }
  let x = extended_from_f64(abs_f64(base));
  let y = extended_from_f64(power);
  let is_whole = equal_f64(floor_f64(power), power);
  let count = i64_from_f64(abs_f64(power)).x;
  var result = power_extended(0, 0u);
  if is_whole && y.exponent < 11 {
    var square = x;
    for (var rest = count; rest != 0u; rest >>= 1u) {
      if (rest & 1u) != 0u {
        result = mul_extended(result, square);
      }
      square = mul_extended(square, square);
    }
    if y.flags >= SIGN_BIT {
      result = div_extended(power_extended(0, 0u), result);
    }
  } else if all(power == vec2(0u, 0x3fe00000u)) {
    result = sqrt_extended(x);
  } else {
    result = exp_extended(mul_extended(y, log_extended(x)));
  }
  if is_negative64(base) {
    result.flags |= select(u32(abs(x.exponent) != FAR_EXPONENT), count << 31u, is_whole);
  }
  return f64_from_extended(result);
}

// sin(|x| + quadrants * pi / 2). As in `reduce_angle`, only 192 bits of 2 / pi matter.
fn sine_extended(x: Extended, quadrants: u32) -> Extended {
  var rest = Extended(x.mantissa, x.exponent, u32(x.exponent == FAR_EXPONENT));
  var quadrant = quadrants;
  if x.exponent >= -1 && x.exponent != FAR_EXPONENT {
    var table = TWO_OVER_PI;
    var turns = vec4(0u);
    var carry = vec2(0u);
    for (var i = 5; i >= 0; i--) {
      let position = u32(x.exponent + 31 + 32 * i);
      let word = shl64(vec2(table[position / 32u + 1u], table[position / 32u]), position % 32u).y;
      let low = add64(mul_wide(x.mantissa.x, word), vec2(carry.x, 0u));
      carry = add64(add64(mul_wide(x.mantissa.y, word), vec2(low.y, 0u)), vec2(carry.y, 0u));
      turns = vec4(turns.yzw, low.x);
    }
    let nearest = (turns.w + 0x20000000u) >> 30u;
    let high = vec2(turns.z, turns.w - (nearest << 30u));
    let first = make_extended(abs_i64(high), 1, high.y & SIGN_BIT);
    rest = mul_extended(add_extended(first, make_extended(turns.xy, -63, 0u)), HALF_PI_EXTENDED);
    quadrant += nearest;
  }
  let is_cosine = (quadrant & 1u) != 0u;
  let z = neg_extended(mul_extended(rest, rest));
  var y = series_extended(z, 10, vec2(0, 1), vec3(4, select(2, -2, is_cosine), 0));
  if !is_cosine {
    y = mul_extended(y, rest);
  }
  y.flags ^= (quadrant & 2u) << 30u;
  return y;
}

fn sin_f64(x: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(sine_extended(extended_from_f64(x), (x.y >> 31u) * 2u));
}

fn cos_f64(x: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(sine_extended(extended_from_f64(x), 1u));
}

fn tan_f64(bits: vec2<u32>) -> vec2<u32> {
  let x = extended_from_f64(bits);
  return f64_from_extended(div_extended(sine_extended(x, (bits.y >> 31u) * 2u), sine_extended(x, 1u)));
}

// The series takes an eighth of the angle. From 2^100 on, all angles are alike.
fn atan_extended(x: Extended) -> Extended {
  var t = Extended(x.mantissa, min(x.exponent, 100), x.flags);
  for (var halvings = 0; halvings < 3; halvings++) {
    t = half_tangent_extended(t);
  }
  let sum = series_extended(neg_extended(mul_extended(t, t)), 14, vec2(2, -1), vec3(0, 2, 1));
  return scaled_extended(mul_extended(t, sum), 3);
}

fn atan_f64(x: vec2<u32>) -> vec2<u32> {
  return f64_from_extended(atan_extended(extended_from_f64(x)));
}

fn asin_f64(bits: vec2<u32>) -> vec2<u32> {
  let x = extended_from_f64(bits);
  let leg = sqrt_extended(mul_extended(plus_one_extended(x), plus_one_extended(neg_extended(x))));
  return f64_from_extended(atan_extended(div_extended(x, leg)));
}

fn acos_f64(bits: vec2<u32>) -> vec2<u32> {
  let x = extended_from_f64(bits);
  let square = div_extended(plus_one_extended(neg_extended(x)), plus_one_extended(x));
  return f64_from_extended(scaled_extended(atan_extended(sqrt_extended(square)), 1));
}
