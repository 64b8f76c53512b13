// Pow, with the special cases of C. The exponent multiplies the error of the logarithm, so that is
// found to 28 bits. The extra bits live in integers, where no compiler can reassociate them away.

// log2(mantissa / 2^24) as a sum of two floats, the first of at most 12 bits.
fn precise_log2(mantissa: u32) -> vec2<f32> {
  // The logarithm is 2 atanh(s) / ln 2, where s = difference / total.
  let difference = i32(mantissa) - 0x1000000;
  let total = mantissa + 0x1000000u;
  let shift = leading_zeros_u32(max(magnitude_i32(difference), 1u)) - 7u;
  let numerator = magnitude_i32(difference) << shift;
  let inverse = 1.0 / f32(total);
  let coarse = u32(f32(numerator) * inverse * 0x1p22f);
  let residual = i32((numerator << 22u) - coarse * total);
  let ratio = (coarse << 9u) + u32(i32(round(f32(residual) * inverse * 512.0)));
  let linear = mul_wide(ratio, 0xb8aa3b29u).y;  // 2^31 / ln 2
  let whole = linear + u32(round(f32(linear) * atanh_excess(f32(difference) * inverse)));
  let unit = f32(sign(difference)) * power_of_two(-29 - i32(shift));
  return vec2(f32(whole & 0xfff80000u), f32(whole & 0x7ffffu)) * unit;
}

// |x|^y, for finite y and finite nonzero x.
fn pow_of_magnitude(x: f32, y: f32) -> f32 {
  let parts = centred_parts(x);
  let octaves = f32(parts.exponent);
  let fraction = precise_log2(parts.mantissa);
  let rough = y * (octaves + fraction.x + fraction.y);
  if abs(rough) > 160.0 {
    return select(0.0, infinity(), rough > 0.0);
  }
  // The first three products are exact, and the fourth is small. They are summed in fixed point.
  let y_high = bitcast<f32>(bitcast<u32>(y) & 0xfffff000u);
  let y_low = in_order(y - y_high);
  let small = y_low * fraction.x + y * fraction.y;
  let products = vec4(y_high * octaves, y_low * octaves, y_high * fraction.x, small);
  let terms = vec4<i32>(round(products * 0x1p22f));
  let sum = terms.x + terms.y + terms.z + terms.w;
  return times_power_of_two(exp2(f32(sum & 0x3fffff) * 0x1p-22f), sum >> 22u);
}

// For powers below 16. It is exact wherever the result is representable.
fn small_power(x: f32, n: u32) -> f32 {
  let square = x * x;
  let fourth = square * square;
  let low = select(1.0, x, (n & 1u) != 0u) * select(1.0, square, (n & 2u) != 0u);
  return low * select(1.0, fourth, (n & 4u) != 0u) * select(1.0, fourth * fourth, (n & 8u) != 0u);
}

// WGSL's root may be several ULP off, which a Floor after it would magnify. A root that is exact has
// at most 12 bits, so the square of such a candidate is exact too.
fn sqrt_exact_f32(x: f32) -> f32 {
  let root = sqrt(x);
  let candidate = bitcast<f32>((bitcast<u32>(root) + 0x800u) & 0xfffff000u);
  let is_exact = bitcast<u32>(candidate * candidate) == bitcast<u32>(x);
  return select(root, candidate, is_exact & (x >= 0x1p-126f));
}

fn pow_f32(x: f32, y: f32) -> f32 {
  let whole = equal_f32(floor(y), y);
  // Multiplying is faster, but its error grows with the power. From 8 on, a result can be exact
  // only if the base has at most three bits; and from 16 on, only if it is a power of two.
  let most = select(8.0, 16.0, (bitcast<u32>(x) & 0x1fffffu) == 0u);
  if whole && y >= 0.0 && y < most {
    return small_power(x, u32(y));
  }
  let one = bitcast<u32>(1.0f);
  if bitcast<u32>(x) == one {
    return 1.0;
  }
  if !are_ordered(x, y) || (less_f32(x, 0.0) && is_finite(x) && !whole) {
    return not_a_number();
  }
  var magnitude = select(0.0, infinity(), (magnitude_bits(x) > one) == (sign_bit(y) == 0u));
  if magnitude_bits(x) == one {
    magnitude = 1.0;
  } else if is_finite(x) && is_finite(y) && magnitude_bits(x) != 0u {
    if y == 0.5 && x >= 0x1p-126f {
      return sqrt_exact_f32(x);
    }
    magnitude = pow_of_magnitude(x, y);
  }
  let odd = whole && floor(0.5 * y) != 0.5 * y;
  return select(magnitude, copy_sign(magnitude, x), odd);
}
