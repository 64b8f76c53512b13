// What the 4-bit codes of bitsandbytes stand for, from -1 to 1. Selects keep the tables in registers.

fn one_of_eight(code: u32, low: vec4<f32>, high: vec4<f32>) -> f32 {
  let four = select(low, high, (code & 4u) != 0u);
  let two = select(four.xy, four.zw, (code & 2u) != 0u);
  return select(two.x, two.y, (code & 1u) != 0u);
}

fn fp4_level_u32(code: u32) -> f32 {
  let level = one_of_eight(code, vec4(0.0, 0.0625, 8.0, 12.0) / 12, vec4(4.0, 6.0, 2.0, 3.0) / 12);
  return select(level, -level, code >= 8u);
}

// Quantiles of the normal distribution, as in the QLoRA paper.
fn nf4_level_u32(code: u32) -> f32 {
  let negative = one_of_eight(
    code,
    vec4(-1.0, -0.696192801, -0.525073051, -0.394917488),
    vec4(-0.284441382, -0.18477343, -0.0910500363, 0.0),
  );
  let positive = one_of_eight(
    code,
    vec4(0.0795802996, 0.160930201, 0.246112302, 0.337915242),
    vec4(0.440709829, 0.562617004, 0.722956836, 1.0),
  );
  return select(negative, positive, code >= 8u);
}
