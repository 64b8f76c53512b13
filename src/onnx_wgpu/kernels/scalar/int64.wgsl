// 64-bit integers, as (low, high) words in two's complement. The rules are those of integers.wgsl.

fn add64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let low = a.x + b.x;
  return vec2(low, a.y + b.y + u32(low < a.x));
}

fn sub64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn neg64(a: vec2<u32>) -> vec2<u32> {
  return sub64(vec2(0u), a);
}

fn mul_wide(a: u32, b: u32) -> vec2<u32> {
  let low = (a & 0xffffu) * (b & 0xffffu);
  let left = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
  let right = (a & 0xffffu) * (b >> 16u) + (left & 0xffffu);
  return vec2(a * b, (a >> 16u) * (b >> 16u) + (left >> 16u) + (right >> 16u));
}

fn mul64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return mul_wide(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x);
}

fn is_negative64(a: vec2<u32>) -> bool {
  return a.y >= SIGN_BIT;
}

fn is_zero64(a: vec2<u32>) -> bool {
  return (a.x | a.y) == 0u;
}

fn less_u64(a: vec2<u32>, b: vec2<u32>) -> bool {
  return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

fn less_i64(a: vec2<u32>, b: vec2<u32>) -> bool {
  return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y);
}

fn min_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return select(a, b, less_u64(b, a));
}

fn max_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return select(a, b, less_u64(a, b));
}

fn min_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return select(a, b, less_i64(b, a));
}

fn max_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return select(a, b, less_i64(a, b));
}

fn abs_i64(a: vec2<u32>) -> vec2<u32> {
  return select(a, neg64(a), is_negative64(a));
}

fn sign_u64(a: vec2<u32>) -> vec2<u32> {
  return vec2(u32(!is_zero64(a)), 0u);
}

fn sign_i64(a: vec2<u32>) -> vec2<u32> {
  return select(sign_u64(a), vec2(0xffffffffu), is_negative64(a));
}

fn i64_from_i32(a: i32) -> vec2<u32> {
  return vec2(u32(a), u32(a >> 31u));
}

fn leading_zeros64(a: vec2<u32>) -> u32 {
  return select(leading_zeros_u32(a.y), 32u + leading_zeros_u32(a.x), a.y == 0u);
}

// Any count works: differences that go below zero wrap to counts that shift everything out.
fn shl64(a: vec2<u32>, count: u32) -> vec2<u32> {
  let carried = shift_right_u32(a.x, 32u - count) | shift_left_u32(a.x, count - 32u);
  let high = shift_left_u32(a.y, count) | carried;
  return vec2(shift_left_u32(a.x, count), high);
}

fn shr64(a: vec2<u32>, count: u32) -> vec2<u32> {
  let carried = shift_left_u32(a.y, 32u - count) | shift_right_u32(a.y, count - 32u);
  let low = shift_right_u32(a.x, count) | carried;
  return vec2(low, shift_right_u32(a.y, count));
}

fn shift_left_u64(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
  return shl64(a, select(count.x, 64u, count.y != 0u));
}

fn shift_right_u64(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
  return shr64(a, select(count.x, 64u, count.y != 0u));
}

fn shift_right_i64(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
  let fill = vec2(u32(i32(a.y) >> 31u));
  return shift_right_u64(a ^ fill, count) ^ fill;
}

// The quotient in xy and the remainder in zw.
fn divide64(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
  if (a.y | b.y) == 0u || is_zero64(b) {
    return vec4(div_u32(a.x, b.x), 0u, a.x % b.x, 0u);
  }
  var quotient = vec2(0u);
  var rest = a;
  for (var bit = i32(leading_zeros64(b)) - i32(leading_zeros64(a)); bit >= 0; bit--) {
    let multiple = shl64(b, u32(bit));
    let fits = !less_u64(rest, multiple);
    rest = select(rest, sub64(rest, multiple), fits);
    quotient = shl64(quotient, 1u) | vec2(u32(fits), 0u);
  }
  return vec4(quotient, rest);
}

fn div_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return divide64(a, b).xy;
}

fn mod_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return divide64(a, b).zw;
}

fn fmod_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  return mod_u64(a, b);
}

fn div_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let quotient = div_u64(abs_i64(a), abs_i64(b));
  return select(quotient, neg64(quotient), is_negative64(a ^ b));
}

fn fmod_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let rest = mod_u64(abs_i64(a), abs_i64(b));
  return select(rest, neg64(rest), is_negative64(a));
}

fn mod_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
  let rest = fmod_i64(a, b);
  return select(rest, add64(rest, b), !is_zero64(rest) & is_negative64(rest ^ b));
}

fn pow_u64(base: vec2<u32>, exponent: vec2<u32>) -> vec2<u32> {
  var result = vec2(1u, 0u);
  var square = base;
  for (var rest = exponent; !is_zero64(rest); rest = shr64(rest, 1u)) {
    result = select(result, mul64(result, square), (rest.x & 1u) != 0u);
    square = mul64(square, square);
  }
  return result;
}

fn pow_i64(base: vec2<u32>, exponent: vec2<u32>) -> vec2<u32> {
  let vanishes = is_negative64(exponent) & any(abs_i64(base) != vec2(1u, 0u));
  return select(pow_u64(base, abs_i64(exponent)), vec2(0u), vanishes);
}
