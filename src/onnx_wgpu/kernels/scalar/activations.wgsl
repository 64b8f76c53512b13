// Activations. Each is one function so that a 16-bit float is rounded once, at the end.

fn sigmoid_f32(x: f32) -> f32 {
  let small = exp_f32(-abs(x));
  return select(small, 1.0, sign_bit(x) == 0u) / (1.0 + small);
}

fn softplus_f32(x: f32) -> f32 {
  return max(x, 0.0) + log1p_f32(exp_f32(-abs(x)));
}

fn softsign_f32(x: f32) -> f32 {
  // Division is accurate only for divisors up to 2^126.
  let bounded = clamp(x, -1e18, 1e18);
  return select(not_a_number(), bounded / (1.0 + abs(bounded)), is_finite(x));
}

fn swish_f32(x: f32, alpha: f32) -> f32 {
  return x * sigmoid_f32(alpha * x);
}

fn mish_f32(x: f32) -> f32 {
  return x * tanh_f32(softplus_f32(x));
}

// Both forms avoid 1 + (nearly -1), which would cancel for negative x.
fn gelu_f32(x: f32) -> f32 {
  return 0.5 * x * erfc_f32(-0.7071067811865476 * x);
}

fn gelu_tanh_f32(x: f32) -> f32 {
  return x * sigmoid_f32(x * (1.5957691216057308 + 0.07135481627260025 * x * x));
}

fn relu_f32(x: f32) -> f32 {
  // As signed integers, the negative floats up to -infinity come before all else.
  return select(x, 0.0, bitcast<i32>(x) <= -0x800000);
}

fn relu_i32(x: i32) -> i32 {
  return max(x, 0);
}

fn relu_i64(x: vec2<u32>) -> vec2<u32> {
  return select(x, vec2(0u), is_negative64(x));
}

fn leaky_relu_f32(x: f32, alpha: f32) -> f32 {
  return select(x, alpha * x, sign_bit(x) != 0u);
}

fn thresholded_relu_f32(x: f32, alpha: f32) -> f32 {
  return select(0.0, x, less_f32(alpha, x));
}

fn selu_f32(x: f32, alpha: f32, gamma: f32) -> f32 {
  return gamma * select(x, alpha * expm1_f32(x), sign_bit(x) != 0u);
}

fn celu_f32(x: f32, alpha: f32) -> f32 {
  return select(x, alpha * expm1_f32(x / alpha), sign_bit(x) != 0u);
}

fn hard_sigmoid_f32(x: f32, alpha: f32, beta: f32) -> f32 {
  return keep_nan(clamp(alpha * x + beta, 0.0, 1.0), x);
}

fn hard_swish_f32(x: f32) -> f32 {
  return x * hard_sigmoid_f32(x, 1.0 / 6, 0.5);
}

fn shrink_f32(x: f32, bias: f32, lambd: f32) -> f32 {
  return select(select(0.0, x - bias, less_f32(lambd, x)), x + bias, less_f32(x, -lambd));
}
