// The weights of interpolation, at a distance from a sample.

fn linear_filter_f32(offset: f32) -> f32 {
  return keep_nan(max(1.0 - abs(offset), 0.0), offset);
}

// Keys' cubic, with the coefficient `a`.
fn cubic_filter_f32(offset: f32, a: f32) -> f32 {
  let d = abs(offset);
  let near = in_order(d - 1.0) * (((a + 2.0) * d - 1.0) * d - 1.0);
  let far = a * in_order(d - 1.0) * in_order(d - 2.0) * in_order(d - 2.0);
  return keep_nan(select(select(0.0, far, d < 2.0), near, d <= 1.0), offset);
}
