// 32-bit integers. Dividing by zero gives zero, as in NumPy. Signed division goes through
// magnitudes, because some drivers get the remainder of a negative number wrong.

fn div_u32(a: u32, b: u32) -> u32 {
  return select(a / b, 0u, b == 0u);
}

fn mod_u32(a: u32, b: u32) -> u32 {
  return a % b;
}

fn fmod_u32(a: u32, b: u32) -> u32 {
  return a % b;
}

// Tint spells out `countLeadingZeros` in some 20 instructions. Clearing a bit near the top keeps
// the conversion from rounding up to a power of two.
fn leading_zeros_u32(a: u32) -> u32 {
  return min(158u - (bitcast<u32>(f32(a & ~(a >> 8u))) >> 23u), 32u);
}

fn magnitude_i32(a: i32) -> u32 {
  return select(u32(a), 0u - u32(a), a < 0);
}

fn div_i32(a: i32, b: i32) -> i32 {
  let quotient = div_u32(magnitude_i32(a), magnitude_i32(b));
  return i32(select(quotient, 0u - quotient, (a ^ b) < 0));
}

fn fmod_i32(a: i32, b: i32) -> i32 {
  let rest = magnitude_i32(a) % magnitude_i32(b);
  return i32(select(rest, 0u - rest, a < 0));
}

fn mod_i32(a: i32, b: i32) -> i32 {
  let rest = fmod_i32(a, b);
  return select(rest, rest + b, (rest != 0) & ((rest ^ b) < 0));
}

fn pow_u32(base: u32, exponent: u32) -> u32 {
  var result = 1u;
  var square = base;
  for (var rest = exponent; rest != 0u; rest >>= 1u) {
    result *= select(1u, square, (rest & 1u) != 0u);
    square *= square;
  }
  return result;
}

// A negative power truncates to zero unless the base is 1 or -1.
fn pow_i32(base: i32, exponent: i32) -> i32 {
  let power = i32(pow_u32(u32(base), magnitude_i32(exponent)));
  return select(power, 0, (exponent < 0) & (magnitude_i32(base) != 1u));
}

// WGSL takes shift counts modulo 32; ONNX shifts everything out, for negative counts too.
fn shift_left_u32(a: u32, count: u32) -> u32 {
  return select(a << count, 0u, count > 31u);
}

fn shift_right_u32(a: u32, count: u32) -> u32 {
  return select(a >> count, 0u, count > 31u);
}

fn shift_left_i32(a: i32, count: i32) -> i32 {
  return i32(shift_left_u32(u32(a), u32(count)));
}

fn shift_right_i32(a: i32, count: i32) -> i32 {
  return a >> min(u32(count), 31u);
}

fn zero_outside(a: i32, least: i32, greatest: i32) -> i32 {
  return select(0, a, (a >= least) & (a <= greatest));
}

// i % n for a constant n, where the result is then scaled or used as an index. FXC drops the
// variable from `(2 * i + 3) % 4 * 8`, and other compilers turn this form back into a mask.
fn remainder_of(i: u32, n: u32) -> u32 {
  return i - i / n * n;
}
