// Unsigned integers in the order of the values. -0 equals +0, and NaN is above everything.

fn sort_rank_f32(x: f32) -> u32 {
  return select(bitcast<u32>(float_rank(x)) ^ SIGN_BIT, 0xffffffffu, is_nan(x));
}

fn sort_rank_f64(x: vec2<u32>) -> vec2<u32> {
  return select(sort_rank_i64(float_rank64(x)), vec2(0xffffffffu), is_nan_f64(x));
}

fn sort_rank_i32(x: i32) -> u32 {
  return bitcast<u32>(x) ^ SIGN_BIT;
}

fn sort_rank_u32(x: u32) -> u32 {
  return x;
}

fn sort_rank_i64(x: vec2<u32>) -> vec2<u32> {
  return x ^ vec2(0u, SIGN_BIT);
}

fn sort_rank_u64(x: vec2<u32>) -> vec2<u32> {
  return x;
}
